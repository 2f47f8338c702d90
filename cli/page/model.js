// The project's data, its lineage, and the helpers that build elements.

const project = JSON.parse(document.getElementById("data").textContent);
const datasets = new Map(project.datasets.map((dataset) => [dataset.name, dataset]));

const idOf = ([dataset, field]) => JSON.stringify([dataset, field]);
const labelOf = ([dataset, field]) => (dataset ? `${dataset}.${field}` : field);
const address = (...parts) => "#" + parts.map(encodeURIComponent).join("/");

function addTo(lists, key, item) {
  lists.has(key) ? lists.get(key).push(item) : lists.set(key, [item]);
}

// For each field, the rules that write it and those that read it, each with the field at the other end.
const upstream = new Map();
const downstream = new Map();
for (const mapping of project.mappings) {
  for (const group of mapping.groups) {
    for (const rule of group.rules) {
      const target = [mapping.target, rule.field];
      for (const input of rule.inputs) {
        addTo(upstream, idOf(target), { mapping, group, rule, field: input });
        addTo(downstream, idOf(input), { mapping, group, rule, field: target });
      }
    }
  }
}

// Strings among the children become text, so nothing from the project is ever read as markup.
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) => build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const keySymbol = () =>
  svg("svg", { class: "key", viewBox: "0 0 16 16", role: "img", "aria-label": "key" }, svg("title", {}, "Key field"),
    svg("circle", { cx: 5, cy: 11, r: 3.2 }), svg("path", { d: "M7.4 8.6 14 2M11.3 4.7l2.2 2.2" }));

const arrowHead = () =>
  svg("marker", { id: "head", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse", orient: "auto" },
    svg("path", { d: "M0 0 8 4 0 8z" }));

const curve = (x1, y1, x2, y2) => `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2 - 8} ${y2}H${x2}`;
const mean = (numbers) => numbers.reduce((sum, number) => sum + number, 0) / numbers.length;
const datasetLink = (name) => html("a", { href: address("dataset", name) }, name);
const mappingLink = (mapping, ...rest) => html("a", { href: address(mapping.kind, mapping.name, ...rest) }, mapping.name);
const described = (thing) => thing.description && html("p", { class: "description" }, thing.description);
