//! Writes postings in a form.

use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet};

use super::form::{Container, Encoding, Form, Posting, Quoting, Sign};

const DAY: usize = 2;
const AMOUNT: usize = 3;

const OPENING_CENTS: i64 = 100_000;

/// The width of each column of an SAP list.
const WIDTHS: [usize; 5] = [10, 8, 12, 26, 20];

enum Line<'a> {
    Titles {
        page: usize,
    },
    Blank,
    Header,
    Record(&'a Posting),
    Total {
        label: String,
        cents: i64,
    },
    /// A total or a balance whose label stands in the column of the texts.
    Captioned {
        text: &'static str,
        cents: i64,
    },
}

impl Form {
    pub fn bytes(&self, postings: &[Posting]) -> Vec<u8> {
        if self.container == Container::Workbook {
            return self.workbook(postings);
        }
        let text = self.text(postings);
        let marked = format!("\u{feff}{text}");
        let in_windows = |it: char| if it == '€' { 0x80 } else { it as u8 };
        match self.encoding {
            Encoding::Utf8 => text.into(),
            Encoding::MarkedUtf8 => marked.into(),
            Encoding::MarkedUtf16 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            Encoding::Windows => text.chars().map(in_windows).collect(),
        }
    }

    pub fn text(&self, postings: &[Posting]) -> String {
        let rule = "-".repeat(WIDTHS.iter().sum());
        let mut texts = Vec::new();
        for line in self.lines(postings) {
            match (&line, self.container) {
                (Line::Titles { page }, _) => texts.extend(titles(*page)),
                (Line::Blank, Container::Delimited) => {
                    texts.push(self.delimiter.to_string().repeat(4))
                }
                (Line::Blank, _) => texts.push(String::new()),
                (Line::Header, Container::JsonLines) => {}
                (
                    Line::Record(Posting { cents, .. }) | Line::Total { cents, .. },
                    Container::JsonLines,
                ) => texts.push(self.object(&line, *cents)),
                (Line::Header, Container::SapList) => {
                    texts.extend([rule.clone(), self.joined(&line), format!("|{rule}|")])
                }
                _ => texts.push(self.joined(&line)),
            }
        }
        if self.container == Container::SapList {
            texts.push(rule);
        }
        texts.join(self.line_end) + self.line_end
    }

    fn lines<'a>(&self, postings: &'a [Posting]) -> Vec<Line<'a>> {
        let sum = |postings: &[Posting]| postings.iter().map(|it| it.cents).sum();
        let page_length = self.page_length.unwrap_or(usize::MAX);
        let mut lines = Vec::new();
        let mut count = 0;
        for group in postings.chunk_by(|a, b| a.centre == b.centre) {
            for posting in group {
                if count % page_length == 0 {
                    let page = count / page_length + 1;
                    lines.extend(self.has_titles.then_some(Line::Titles { page }));
                    lines.extend(self.has_header.then_some(Line::Header));
                }
                if self.has_balances && count == 0 {
                    lines.push(Line::Captioned {
                        text: "Opening balance",
                        cents: OPENING_CENTS,
                    });
                }
                lines.push(Line::Record(posting));
                count += 1;
            }
            if let Some(label) = self.subtotal {
                let label = label.replace("{}", group[0].centre);
                lines.push(Line::Total {
                    label,
                    cents: sum(group),
                });
            }
            lines.extend(self.has_blank_rows.then_some(Line::Blank));
        }
        let cents: i64 = sum(postings);
        if self.labels_total_late {
            lines.push(Line::Captioned {
                text: "All centres",
                cents,
            });
        } else if let Some(label) = self.total {
            lines.push(Line::Total {
                label: label.into(),
                cents,
            });
        }
        if self.has_average {
            lines.push(Line::Total {
                label: "Average".into(),
                cents: cents / postings.len() as i64,
            });
        }
        if self.has_balances && !self.lacks_closing_balance {
            lines.push(Line::Captioned {
                text: "Closing balance",
                cents: OPENING_CENTS + cents,
            });
        }
        lines
    }

    fn cells(&self, line: &Line) -> [String; 5] {
        match line {
            Line::Header => self.names.map(String::from),
            Line::Record(posting) => {
                let Posting { account, day, .. } = posting;
                [
                    posting.centre.into(),
                    if self.guards_codes {
                        format!("=\"{account}\"")
                    } else {
                        account.to_string()
                    },
                    if self.has_dotted_days {
                        format!("{day:02}.03.2024")
                    } else {
                        format!("2024-03-{day:02}")
                    },
                    self.amount(posting.cents),
                    self.note(posting),
                ]
            }
            Line::Total { label, cents } => {
                [label, "", "", &self.amount(*cents), ""].map(String::from)
            }
            Line::Captioned { text, cents } => {
                ["", "", "", &self.amount(*cents), text].map(String::from)
            }
            Line::Titles { .. } | Line::Blank => Default::default(),
        }
    }

    fn amount(&self, cents: i64) -> String {
        if cents == 0 && self.has_dash_for_zero {
            return "-".into();
        }
        let whole = (cents.abs() / 100).to_string();
        let mut number = String::new();
        for (place, digit) in whole.chars().enumerate() {
            if place > 0 && (whole.len() - place).is_multiple_of(3) {
                number.extend(self.thousands);
            }
            number.push(digit);
        }
        if cents % 100 != 0 || !self.drops_zero_cents {
            number += &format!("{}{:02}", self.decimal, cents.abs() % 100);
        }
        let number = match self.symbol {
            "€" => format!("{number} €"),
            symbol => format!("{symbol}{number}"),
        };
        match (self.sign, cents < 0) {
            (Sign::Leading, true) => format!("-{number}"),
            (Sign::Trailing, true) => format!("{number}-"),
            (Sign::Brackets, true) => format!("({number})"),
            (Sign::CreditAndDebit, true) => format!("{number} CR"),
            (Sign::CreditAndDebit, false) => format!("{number} DR"),
            (_, false) => number,
        }
    }

    fn joined(&self, line: &Line) -> String {
        let mut cells = self.cells(line).to_vec();
        if self.container == Container::SapList {
            let padded = |(place, cell): (usize, &String)| match (place, WIDTHS[place]) {
                (AMOUNT, width) => format!("{cell:>width$}"),
                (_, width) => format!("{cell:width$}"),
            };
            let cells: Vec<String> = cells.iter().enumerate().map(padded).collect();
            return format!("|{}|", cells.join("|"));
        }
        // SAP prints its stars in a margin.
        if self.container == Container::SapTabs {
            let place = usize::from(matches!(line, Line::Total { .. }));
            cells.insert(place, String::new());
        }
        if self.has_short_rows {
            cells.pop_if(|cell| cell.is_empty());
        }
        for cell in &mut cells {
            let is_needed = cell.contains([self.delimiter, '"', '\n']);
            if self.quoting == Quoting::Always
                || (self.quoting == Quoting::WhereNeeded && is_needed)
            {
                *cell = format!("\"{}\"", cell.replace('"', "\"\""));
            }
        }
        cells.join(&self.delimiter.to_string())
    }

    fn object(&self, line: &Line, cents: i64) -> String {
        let mut values = self.cells(line).map(serde_json::Value::from);
        if self.stores_numbers {
            values[AMOUNT] = (cents as f64 / 100.0).into();
        }
        let members = self.names.into_iter().map(String::from).zip(values);
        serde_json::Value::Object(members.collect()).to_string()
    }

    fn workbook(&self, postings: &[Posting]) -> Vec<u8> {
        let mut book = Workbook::new();
        if self.has_cover {
            let cover = book.add_worksheet().set_name("About").unwrap();
            cover
                .write_column(0, 0, ["Line items", "Exported on Monday"])
                .unwrap();
        }
        for postings in postings.chunk_by(|a, b| !self.has_sheet_per_centre || a.centre == b.centre)
        {
            let sheet = book.add_worksheet().set_name(postings[0].centre).unwrap();
            self.fill(sheet, &self.lines(postings));
        }
        book.save_to_buffer().unwrap()
    }

    fn fill(&self, sheet: &mut Worksheet, lines: &[Line]) {
        let share_centre = |a: &Line, b: &Line| matches!((a, b), (Line::Record(a), Line::Record(b)) if a.centre == b.centre);
        let mut row = 0;
        for lines in lines.chunk_by(share_centre) {
            let first_row = row;
            for line in lines {
                if let Line::Titles { page } = line {
                    sheet.write_column(row, 0, titles(*page)).unwrap();
                    row += titles(*page).len() as u32;
                } else {
                    self.fill_row(sheet, row, line);
                    row += 1;
                }
            }
            if let [Line::Record(first), _, ..] = lines
                && self.merges_centres
            {
                sheet
                    .merge_range(first_row, 0, row - 1, 0, first.centre, &Format::new())
                    .unwrap();
            }
        }
    }

    fn fill_row(&self, sheet: &mut Worksheet, row: u32, line: &Line) {
        sheet.write_row(row, 0, self.cells(line)).unwrap();
        if !self.stores_numbers {
            return;
        }
        if let Line::Record(Posting { cents, .. })
        | Line::Total { cents, .. }
        | Line::Captioned { cents, .. } = line
        {
            sheet
                .write(row, AMOUNT as u16, *cents as f64 / 100.0)
                .unwrap();
        }
        if let Line::Record(posting) = line {
            let day = ExcelDateTime::from_ymd(2024, 3, posting.day as u8).unwrap();
            let format = Format::new().set_num_format("dd/mm/yyyy");
            sheet
                .write_with_format(row, DAY as u16, &day, &format)
                .unwrap();
        }
    }
}

fn titles(page: usize) -> [String; 3] {
    [
        format!("02.04.2024        Line items by centre        {page}"),
        "Company: 1000".into(),
        String::new(),
    ]
}
