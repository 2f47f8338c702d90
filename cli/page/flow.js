// The data flow: a column for each step away from the sources, and no store left of an earlier layer.

const LAYERS = ["entry", "warehouse", "transformation", "datamart"];
const NODE = { width: 176, height: 42, across: 262, down: 58, top: 34 };

function flowGraph() {
  const nodes = new Map(project.datasets.map((dataset) => [dataset.name, { ...dataset, column: 0, before: [], after: [] }]));
  const edges = project.mappings.flatMap((mapping) =>
    [mapping.source, ...mapping.others].map((from, place) => ({ from: nodes.get(from), to: nodes.get(mapping.target), mapping, isLookup: place > 0 })));
  const all = [...nodes.values()];
  for (const { name, store, table } of project.publications) {
    all.push({ name: table, kind: "publication", detail: name, column: 0, before: [], after: [] });
    edges.push({ from: nodes.get(store), to: all.at(-1) });
  }
  const drawn = edges.filter((edge) => edge.from !== edge.to);
  for (const { from, to } of drawn) {
    from.after.push(to);
    to.before.push(from);
  }
  return { nodes: all, edges: drawn };
}

// A load may look up its own target through a view, so the walk has to stop where it has been.
function placeInColumns(nodes) {
  const placed = new Set();
  const place = (node, least) => {
    if (placed.has(node)) return node.column;
    placed.add(node);
    node.column = Math.max(node.kind === "source" ? 0 : Math.max(1, least), ...node.before.map((it) => place(it, 0) + 1));
    return node.column;
  };
  let least = 0;
  for (const layer of LAYERS) {
    const members = nodes.filter((node) => node.layer === layer);
    least = Math.max(least, ...members.map((node) => place(node, least) + 1));
  }
  nodes.forEach((node) => place(node, 0));
  const used = [...new Set(nodes.map((node) => node.column))].sort((a, b) => a - b);
  return used.map((column) => nodes.filter((node) => node.column === column));
}

// Each node goes as near to the middle of its neighbours as there is room, which undoes most crossings.
function placeInRows(columns) {
  const settle = (column, neighbours) => {
    const wish = new Map(column.map((node) => [node, node[neighbours].length ? mean(node[neighbours].map((it) => it.row)) : node.row]));
    column.sort((a, b) => wish.get(a) - wish.get(b));
    column.forEach((node, place) => (node.row = Math.max(neighbours === "before" ? Math.round(wish.get(node)) : 0, place ? column[place - 1].row + 1 : 0)));
  };
  columns.forEach((column, x) => column.forEach((node, row) => Object.assign(node, { row, x: 2 + x * NODE.across })));
  for (let round = 0; round < 3; round++) {
    columns.toReversed().forEach((column) => settle(column, "after"));
    columns.forEach((column) => settle(column, "before"));
  }
  columns.flat().forEach((node) => (node.y = NODE.top + node.row * NODE.down));
}

function reachable(node, direction, found = new Set()) {
  if (!found.has(node)) {
    found.add(node);
    node[direction].forEach((next) => reachable(next, direction, found));
  }
  return found;
}

const shortened = (text, length) => (text.length > length ? text.slice(0, length - 1) + "…" : text);

function drawEdge({ from, to, mapping, isLookup }) {
  const [y1, y2, turn] = [from.y + NODE.height / 2, to.y + NODE.height / 2, to.x - (NODE.across - NODE.width)];
  // An edge that passes columns runs in the gap between two rows, so that it crosses no node.
  const gap = y2 + (y1 < y2 ? -1 : 1) * (NODE.down / 2);
  const start = from.x + NODE.width;
  const path = turn <= start
    ? curve(start, y1, to.x, y2)
    : curve(start, y1, from.x + NODE.across, gap) + `H${turn}` + curve(turn, gap, to.x, y2).replace("M", "L");
  const wire = svg("path", { class: isLookup ? "wire lookup" : "wire", d: path });
  if (!mapping || isLookup) return svg("g", { class: "edge" }, wire);
  const knob = svg("circle", { cx: (turn + to.x) / 2 - 1, cy: ((turn <= start ? y1 : gap) + y2) / 2, r: 6 });
  const title = `${mapping.kind} ${mapping.name}`;
  return svg("a", { class: "edge", href: address(mapping.kind, mapping.name), "aria-label": title }, svg("title", {}, title), wire, knob);
}

function flowPage() {
  const { nodes, edges } = flowGraph();
  const columns = placeInColumns(nodes);
  placeInRows(columns);
  const light = (chosen) => {
    const lit = new Set(chosen ? [...reachable(chosen, "before"), ...reachable(chosen, "after")] : []);
    picture.classList.toggle("focused", Boolean(chosen));
    nodes.forEach((node) => node.element.classList.toggle("lit", lit.has(node)));
    edges.forEach((edge) => edge.element.classList.toggle("lit", lit.has(edge.from) && lit.has(edge.to)));
  };
  edges.forEach((edge) => (edge.element = drawEdge(edge)));
  for (const node of nodes) {
    const href = node.kind === "publication" ? null : address("dataset", node.name);
    const note = node.kind === "store" ? [node.detail, node.layer].filter(Boolean).join(" · ") : node.detail || node.kind;
    const [enter, leave] = [() => light(node), () => light(null)];
    node.element = svg("a", { class: `node ${node.kind}`, href, mouseenter: enter, focus: enter, mouseleave: leave, blur: leave },
      svg("title", {}, node.name), svg("rect", { x: node.x, y: node.y, width: NODE.width, height: NODE.height, rx: 6 }),
      svg("text", { x: node.x + 10, y: node.y + 18 }, shortened(node.name, 20)),
      svg("text", { class: "note", x: node.x + 10, y: node.y + 34 }, shortened(note, 26)));
  }
  const lanes = columns.map((column) => {
    const layers = LAYERS.filter((layer) => column.some((node) => node.layer === layer));
    const kinds = [...new Set(column.map((node) => node.kind + "s"))];
    return svg("text", { class: "lane", x: column[0].x, y: 18 }, (layers.length ? layers : kinds).join(", "));
  });
  const height = Math.max(0, ...nodes.map((node) => node.y)) + NODE.down + 4;
  const picture = svg("svg", { class: "flow", width: Math.max(0, columns.length * NODE.across - 80), height },
    arrowHead(), lanes, edges.map((edge) => edge.element), nodes.map((node) => node.element));
  const legend = "A circle is a transformation, a view's steps or an enrichment. A dashed line is a lookup or a join.";
  return [html("h1", {}, "Data flow"), described(project), html("p", { class: "quiet" }, legend), picture];
}
