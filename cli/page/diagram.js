// One rule group: inputs on the left, the target's fields on the right, and an arrow for each input of each rule.

const ROW = 28;

// The fields that a field comes from or feeds, through every layer. Each is unfolded once.
function lineageList(field, edges, seen, first = edges.get(idOf(field)) ?? []) {
  const distinct = new Map(first.map((edge) => [idOf(edge.field) + edge.mapping.name, edge]));
  const items = [...distinct.values()].map(({ mapping, group, rule, field: other }) => {
    const isNew = !seen.has(idOf(other));
    seen.add(idOf(other));
    const dataset = datasets.get(other[0]);
    const column = dataset?.kind === "source" && dataset.fields.find((it) => it.name === other[1]).column;
    return html("li", {}, html("a", { href: address(mapping.kind, mapping.name, group.name, mapping.target, rule.field) }, labelOf(other)),
      html("span", { class: "quiet" }, column ? ` (column ${column})` : "", ` by ${mapping.name}`), isNew && lineageList(other, edges, seen));
  });
  return items.length > 0 && html("ul", {}, items);
}

function fieldDetails(field, mapping, group, rule) {
  const about = datasets.get(field[0])?.fields.find((it) => it.name === field[1]) ?? {};
  const facts = [about.type, about.key && "key", about.aggregation, about.exit && `exit ${about.exit}`, about.unit && `unit ${about.unit}`];
  const own = rule?.inputs.map((input) => ({ mapping, group, rule, field: input }));
  const [from, feeds] = [lineageList(field, upstream, new Set(), own), lineageList(field, downstream, new Set())];
  return [
    html("h3", {}, labelOf(field)), html("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")), described(about),
    rule && [html("h2", {}, rule.origin === "written" ? rule.type : `${rule.type} · ${rule.origin}`), rule.text && html("pre", {}, rule.text)],
    rule?.variables.length > 0 && html("p", { class: "quiet" }, `Through the variables ${rule.variables.join(", ")}`),
    from && [html("h2", {}, "Comes from"), from],
    feeds && [html("h2", {}, "Feeds"), feeds],
  ];
}

// Sorted by where their arrows end, so that few cross, and with each dataset's fields together.
function inputRows(mapping, rules, showsUnused) {
  const ends = new Map();
  rules.forEach((rule, row) => rule.inputs.forEach((input) => addTo(ends, idOf(input), row)));
  const used = [...ends.keys()].sort((a, b) => mean(ends.get(a)) - mean(ends.get(b))).map((id) => JSON.parse(id));
  const unused = datasets.get(mapping.source).fields.map((it) => [mapping.source, it.name]).filter((it) => showsUnused && !ends.has(idOf(it)));
  const owners = [...new Set([mapping.source, ...used.map(([dataset]) => dataset)])];
  return owners.flatMap((owner) => [{ title: owner }, ...[...used, ...unused].filter(([dataset]) => dataset === owner).map((field) => ({ field, isUnused: !ends.has(idOf(field)) }))]);
}

function moveFocus(event) {
  const [here, diagram] = [event.target.closest(".field"), event.currentTarget];
  const siblings = [...(here?.parentElement.querySelectorAll(".field") ?? [])];
  const across = (side) => diagram.querySelector(`.${side} .lit`) ?? diagram.querySelector(`.${side} .field`);
  const next = {
    ArrowDown: () => siblings[siblings.indexOf(here) + 1], ArrowUp: () => siblings[siblings.indexOf(here) - 1],
    Home: () => siblings[0], End: () => siblings.at(-1), ArrowLeft: () => across("inputs"), ArrowRight: () => across("targets"),
  }[event.key]?.();
  if (!here || !next) return;
  event.preventDefault();
  next.focus();
  next.click();
}

function diagram(mapping, group, filter, panel, chosenAtFirst) {
  const matches = (rule) => [rule.field, rule.text, ...rule.inputs.map(labelOf)].some((text) => text.toLowerCase().includes(filter));
  const rules = group.rules.filter(matches);
  const inputs = inputRows(mapping, rules, !filter);
  const fieldButton = (field, isUnused, choose, ...badge) => {
    const about = datasets.get(field[0])?.fields.find((it) => it.name === field[1]);
    return html("button", { type: "button", class: isUnused ? "field unused" : "field", "data-field": field[1], title: labelOf(field), tabindex: -1, click: choose },
      badge, about?.key ? keySymbol() : html("span", { class: "gap" }), html("span", { class: "name" }, field[1]), html("span", { class: "type" }, about?.type));
  };
  const choose = (field, button, rule) => {
    const lit = arrows.filter((arrow) => (rule ? arrow.target === button : arrow.input === button));
    const elements = new Set([button, ...lit.flatMap((arrow) => [arrow.element, arrow.input, arrow.target])]);
    whole.querySelectorAll(".field, .arrow").forEach((it) => it.classList.toggle("lit", elements.has(it)));
    whole.querySelectorAll(".field").forEach((it) => it.classList.toggle("chosen", it === button));
    whole.classList.add("focused");
    panel.replaceChildren(html("div", {}, fieldDetails(field, mapping, group, rule)));
    history.replaceState(null, "", address(mapping.kind, mapping.name, group.name, ...field));
  };
  const title = (name) => html("div", { class: "title" }, name ? datasetLink(name) : "Parameters");
  inputs.forEach((row) => (row.element = row.field ? fieldButton(row.field, row.isUnused, () => choose(row.field, row.element)) : title(row.title)));
  const targets = rules.map((rule) => {
    const [field, badge] = [[mapping.target, rule.field], html("span", { class: rule.origin.includes("inherited") ? "badge inherited" : "badge", title: rule.origin }, rule.type)];
    const element = fieldButton(field, rule.type === "no transformation", () => choose(field, element, rule), badge);
    return { field, element };
  });
  const rowOf = new Map(inputs.map((row, place) => [row.field && idOf(row.field), place]));
  const arrows = rules.flatMap((rule, row) => rule.inputs.map((input) => {
    const from = rowOf.get(idOf(input));
    const element = svg("path", { class: input[0] === mapping.source ? "arrow" : "arrow lookup", "data-from": labelOf(input), "data-to": rule.field });
    return { element, input: inputs[from].element, target: targets[row].element, ends: [from, row + 1].map((place) => (place + 0.5) * ROW) };
  }));
  const picture = svg("svg", { height: Math.max(inputs.length, targets.length + 1) * ROW, "aria-hidden": "true" }, arrowHead(), arrows.map((it) => it.element));
  const whole = html("div", { class: "diagram", role: "tabpanel", keydown: moveFocus }, html("div", { class: "inputs" }, inputs.map((it) => it.element)),
    picture, html("div", { class: "targets" }, title(mapping.target), targets.map((it) => it.element)));
  // Each side is one stop for the Tab key, and the arrow keys move within it.
  whole.querySelectorAll(".inputs, .targets").forEach((side) => side.querySelector(".field")?.setAttribute("tabindex", 0));
  const draw = (width) => arrows.forEach(({ element, ends }) => element.setAttribute("d", curve(0, ends[0], width + 6, ends[1])));
  new ResizeObserver(([entry]) => draw(entry.contentRect.width)).observe(picture);
  const first = [...targets, ...inputs].find((it) => it.field && idOf(it.field) === idOf(chosenAtFirst))?.element;
  queueMicrotask(() => {
    first?.click();
    first?.scrollIntoView({ block: "nearest" });
  });
  return whole;
}

function mappingPage(mapping, groupName, ...chosen) {
  let group = mapping.groups.find((it) => it.name === groupName) ?? mapping.groups[0];
  const [panel, holder, when] = [html("aside", { "aria-live": "polite" }), html("div", { class: "mapping" }), html("p", { class: "quiet" })];
  const filter = html("input", { type: "search", placeholder: "Filter fields", "aria-label": "Filter fields", input: () => show(group) });
  const show = (next, field = parts().slice(3)) => {
    group = next;
    tabs.forEach((tab, place) => build(tab, { "aria-selected": mapping.groups[place] === group, tabindex: mapping.groups[place] === group ? 0 : -1 }, []));
    when.textContent = group.when ? `Only when ${group.when}` : "";
    panel.replaceChildren(html("p", { class: "quiet" }, "Choose a field to see its rule and its lineage."));
    holder.replaceChildren(diagram(mapping, group, filter.value.trim().toLowerCase(), panel, field), panel);
    history.replaceState(null, "", address(mapping.kind, mapping.name, group.name));
  };
  const step = (event) => {
    const tab = tabs[tabs.indexOf(event.target) + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    tab?.focus();
    tab?.click();
  };
  const tabs = mapping.groups.map((it) => html("button", { type: "button", role: "tab", click: () => show(it), keydown: step }, it.name));
  show(group, chosen);
  const routines = mapping.routines.map(([name, text]) => html("details", { open: text.split("\n").length <= 12 ? "" : null }, html("summary", {}, name), html("pre", {}, text)));
  return [
    html("h1", {}, mapping.name),
    html("p", { class: "quiet" }, [mapping.kind, mapping.mode].filter(Boolean).join(" · "), " · ", datasetLink(mapping.source), " → ", datasetLink(mapping.target)),
    described(mapping), routines,
    html("div", { class: "tools" }, group.name && html("div", { role: "tablist", "aria-label": "Rule groups" }, tabs), filter, when), holder,
    mapping.kind !== "view" && requestSection((request) => request.name.split("+").includes(mapping.name)),
  ];
}
