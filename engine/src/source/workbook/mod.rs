//! Reads workbooks: xlsx, xlsb, xls and ods.
//!
//! A sheet is copied to text, so that its header, totals and cells follow the rules for text. This
//! file opens a workbook and hands out a sheet's cells. `values` prints each, `merges` spreads the
//! labels of merged cells, and `copy` gathers the rows. `xml` reads the few things that the
//! `calamine` crate does not tell.

mod copy;
mod merges;
mod values;
mod xml;

use std::fmt::Display;
use std::io::{self, BufReader};

use calamine::{
    Data, Dimensions, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx, XlsxError,
};
use glob::Pattern;
use rulefold_rules::model::Delimited;
use tempfile::TempPath;
use zip::ZipArchive;

use self::copy::SheetCopy;
use self::values::Formula;
use super::bytes::FileReader;
use super::format::Container;
use super::unpack::Expansion;
use super::{SourceFile, plain_name};
use crate::error::{Error, Result, contained};

/// The most rows that a sheet can have.
pub const SHEET_ROWS: usize = 1 << 20;

/// The digits that a spreadsheet keeps of a number. The rest of a float is noise, as in 0.1 + 0.2.
pub const SHEET_DIGITS: usize = 15;

type Archive = ZipArchive<BufReader<FileReader>>;

/// An open workbook.
pub(crate) struct Workbook<'a> {
    name: &'a str,
    sheets: Sheets<BufReader<FileReader>>,
    /// Whether its writer has left the formulas for a spreadsheet to calculate.
    is_uncalculated: bool,
    /// The merged cells of each sheet of an ods file.
    ods_merges: Vec<Vec<Dimensions>>,
}

fn unreadable<E: Display>(name: &str) -> impl Fn(E) -> Error {
    move |cause| Error::failed(format!("cannot read {name} as a workbook: {cause}"))
}

impl<'a> Workbook<'a> {
    pub fn open(file: &'a SourceFile) -> Result<Workbook<'a>> {
        contained(&file.name, || match file.container()? {
            Container::Compound => Workbook::open_compound(file),
            _ => Workbook::open_archive(file),
        })
    }

    fn new(name: &'a str, sheets: Sheets<BufReader<FileReader>>) -> Workbook<'a> {
        Workbook {
            name,
            sheets,
            is_uncalculated: false,
            ods_merges: Vec::new(),
        }
    }

    /// An xls file has this container, and so has an xlsx file with a password.
    fn open_compound(file: &'a SourceFile) -> Result<Workbook<'a>> {
        let name = &file.name;
        if let Err(locked @ XlsxError::Password) = Xlsx::new(reader(file)?) {
            return Err(unreadable(name)(locked));
        }
        let book = Xls::new(reader(file)?).map_err(unreadable(name))?;
        Ok(Workbook::new(name, Sheets::Xls(book)))
    }

    fn open_archive(file: &'a SourceFile) -> Result<Workbook<'a>> {
        let name = &file.name;
        let mut archive = ZipArchive::new(reader(file)?).map_err(unreadable(name))?;
        check_expansion(&mut archive, file.stamp.size).map_err(unreadable(name))?;
        if archive.index_for_name("xl/workbook.bin").is_some() {
            let book = Xlsb::new(reader(file)?).map_err(unreadable(name))?;
            return Ok(Workbook::new(name, Sheets::Xlsb(book)));
        }
        if archive.index_for_name(xml::ODS_CONTENT).is_some() {
            let ods_merges = xml::ods_merges(&mut archive).map_err(unreadable(name))?;
            let book = Ods::new(reader(file)?).map_err(unreadable(name))?;
            return Ok(Workbook {
                ods_merges,
                ..Workbook::new(name, Sheets::Ods(book))
            });
        }
        let book = Xlsx::new(reader(file)?).map_err(unreadable(name))?;
        Ok(Workbook {
            is_uncalculated: xml::is_uncalculated(&mut archive).map_err(unreadable(name))?,
            ..Workbook::new(name, Sheets::Xlsx(book))
        })
    }

    /// The sheet of this name, hidden or not, or else the visible ones that it matches as a glob.
    /// Without a name, all that are visible. It fails if there is none.
    pub fn sheets_named(&self, wanted: Option<&str>) -> Result<Vec<String>> {
        let all = self.sheets.sheets_metadata().iter();
        let sheets = all.filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let name = wanted.map(plain_name);
        let mut by_name = sheets.clone();
        if let Some(sheet) = by_name.find(|sheet| Some(plain_name(&sheet.name)) == name) {
            return Ok(vec![sheet.name.clone()]);
        }
        let glob = Pattern::new(name.as_deref().unwrap_or("*")).ok();
        let matches = |name: &str| {
            glob.as_ref()
                .is_some_and(|it| it.matches(&plain_name(name)))
        };
        let found: Vec<String> = (sheets.clone())
            .filter(|sheet| sheet.visible == SheetVisible::Visible && matches(&sheet.name))
            .map(|sheet| sheet.name.clone())
            .collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let missing = match wanted {
            Some(name) => format!("no sheet `{name}`"),
            None => "no visible sheet".into(),
        };
        let names: Vec<String> = sheets.map(|sheet| format!("`{}`", sheet.name)).collect();
        Err(Error::failed(format!(
            "{} has {missing}; `sheet` can name {}",
            self.name,
            names.join(", ")
        )))
    }

    /// A copy in which each row is the line of the same number, with the cells that hold something.
    pub fn copy(&mut self, sheet: &str, settings: &Delimited) -> Result<TempPath> {
        let name = self.name;
        contained(name, || {
            let mut copy = SheetCopy::new(name, sheet, settings, self.merges(sheet)?)?;
            self.copy_cells(sheet, &mut copy)?;
            copy.finish()
        })
    }

    fn merges(&mut self, sheet: &str) -> Result<Vec<Dimensions>> {
        let name = self.name;
        match &mut self.sheets {
            Sheets::Xlsx(book) => book
                .merge_cells_by_sheet_name(sheet)
                .map_err(unreadable(name)),
            Sheets::Xlsb(book) => book
                .merge_cells_by_sheet_name(sheet)
                .map_err(unreadable(name)),
            Sheets::Xls(book) => book
                .merge_cells_by_sheet_name(sheet)
                .map_err(unreadable(name)),
            Sheets::Ods(book) => {
                let mut sheets = book.sheets_metadata().iter().zip(&self.ods_merges);
                let (_, merges) = (sheets.find(|(found, _)| found.name == sheet))
                    .ok_or_else(|| unreadable(name)("its sheets are out of place"))?;
                Ok(merges.clone())
            }
        }
    }

    /// The two newer kinds of Excel can be read cell by cell. The others come as a whole.
    fn copy_cells(&mut self, sheet: &str, copy: &mut SheetCopy) -> Result<()> {
        let name = self.name;
        match &mut self.sheets {
            Sheets::Xlsx(book) => {
                let mut cells = book
                    .worksheet_cells_reader(sheet)
                    .map_err(unreadable(name))?;
                while let Some(cell) =
                    (cells.next_cell_with_formula_metadata()).map_err(unreadable(name))?
                {
                    let formula = match cell.formula {
                        None => Formula::None,
                        Some(_) if self.is_uncalculated => Formula::Uncalculated,
                        Some(_) => Formula::Calculated,
                    };
                    copy.add(cell.pos, cell.value.into(), formula)?;
                }
            }
            Sheets::Xlsb(book) => {
                let mut cells = book
                    .worksheet_cells_reader(sheet)
                    .map_err(unreadable(name))?;
                while let Some(cell) = cells.next_cell().map_err(unreadable(name))? {
                    let value = Data::from(cell.get_value().clone());
                    copy.add(cell.get_position(), value, Formula::None)?;
                }
            }
            whole => {
                let range = whole.worksheet_range(sheet).map_err(unreadable(name))?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, value) in range.used_cells() {
                    let place = (top + row as u32, left + column as u32);
                    copy.add(place, value.clone(), Formula::None)?;
                }
            }
        }
        Ok(())
    }
}

fn reader(file: &SourceFile) -> Result<BufReader<FileReader>> {
    Ok(BufReader::new(file.bytes()?.open_to_scan()?))
}

/// Unpacks the whole archive for nothing but its size. The workbook's reader holds all texts in
/// memory, so it must not begin with a file that expands without bound.
fn check_expansion(archive: &mut Archive, size: u64) -> io::Result<()> {
    let mut expansion = Expansion::of_workbook(size);
    for index in 0..archive.len() {
        let mut part = expansion.guard(archive.by_index(index)?);
        let bytes = io::copy(&mut part, &mut io::sink())?;
        expansion = expansion.after(bytes);
    }
    Ok(())
}
