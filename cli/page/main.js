// The list of contents, the search, and which page the address names.

const [main, search, contents] = ["main", "#search", "#contents"].map((selector) => document.querySelector(selector));

function parts() {
  try {
    return location.hash.slice(1).split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

function listContents() {
  const [wanted, current] = [search.value.trim().toLowerCase(), address(...parts().slice(0, 2))];
  const has = (...texts) => texts.some((text) => text?.toLowerCase().includes(wanted));
  const link = (href, text) => html("a", { href, title: text, "aria-current": href === current ? "page" : null }, text);
  const section = (title, links) => links.length > 0 && [title && html("h2", {}, title), links];
  const mappings = (kind) => project.mappings.filter((it) => it.kind === kind && has(it.name, it.description)).map((it) => link(address(kind, it.name), it.name));
  const named = (kind) => project.datasets.filter((it) => it.kind === kind && has(it.name, it.description)).map((it) => link(address("dataset", it.name), it.name));
  const fields = project.datasets.flatMap(({ name, fields }) => fields.filter((it) => wanted && has(it.name, it.column, it.description)).map((it) => [name, it.name]));
  const sections = [
    section("", wanted ? [] : [link("#", "Data flow"), link("#requests", "Requests")]),
    section("Transformations", mappings("transformation")), section("Enrichments", mappings("enrichment")), section("Views", mappings("view")),
    section("Stores", named("store")), section("Sources", named("source")),
    section("Fields", fields.slice(0, 200).map((field) => link(address("dataset", ...field), labelOf(field)))),
  ];
  contents.replaceChildren(html("div", {}, sections.some(Boolean) ? sections : html("p", { class: "quiet" }, "Nothing has that name.")));
}

let shownPage;
function showPage() {
  const [kind, name, ...rest] = parts();
  const mapping = project.mappings.find((it) => it.kind === kind && it.name === name);
  const dataset = kind === "dataset" && datasets.get(name);
  const page = mapping ? mappingPage(mapping, ...rest) : dataset ? datasetPage(dataset, ...rest) : kind === "requests" ? requestsPage() : flowPage();
  const [scrolled, isSame] = [main.scrollTop, shownPage === address(kind, name)];
  main.replaceChildren(html("div", {}, page));
  main.scrollTo(0, isSame ? scrolled : 0);
  if (shownPage) main.focus({ preventScroll: true });
  shownPage = address(kind, name);
  document.title = `${main.querySelector("h1").textContent} · ${project.name}`;
  listContents();
}

document.getElementById("project").textContent = project.name;
document.getElementById("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
search.addEventListener("input", listContents);
search.addEventListener("keydown", (event) => event.key === "Enter" && contents.querySelector("a")?.click());
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target.tagName !== "INPUT") {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("hashchange", showPage);
showPage();
