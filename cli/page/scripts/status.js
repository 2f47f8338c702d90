// Where each job stood when the page was written, as `rulefold status` prints it.

const countCell = (count) => count !== null && grouped(count);

const STANDING_COLUMNS = [
  { title: "name", style: "name", cell: (standing) => jobLink(standing.name) },
  { title: "target", style: "name", cell: (standing) => wrappable(standing.target) },
  { title: "request", style: "number", cell: ({ last }) => last?.request },
  { title: "status", style: "status", cell: ({ last }) => (last ? requestStatus(last) : "never run") },
  { title: "started", style: "time", cell: ({ last }) => last && moment(last.started) },
  { title: "waiting files", style: "number", cell: (standing) => countCell(standing.files) },
  { title: "waiting changes", style: "number", cell: (standing) => countCell(standing.changes) },
  { title: "on the error stack", style: "number", cell: (standing) => countCell(standing.stacked) },
];

const standingOf = (name) => findNamed(warehouse.standings, name);

// These are the cases in which `rulefold status` exits 1.
const needsAttention = (standing) => standing.hasFailed || standing.stacked > 0 || standing.overlooked.length > 0;

function standingMessages(standing) {
  const messages = [];
  if (standing.leftOutFor) messages.push(`It was left out, because it depends on ${standing.leftOutFor}, which failed.`);
  if (standing.hasFailed) messages.push(...standing.last.messages);
  else if (standing.obstacle) messages.push(standing.obstacle);
  messages.push(...standing.overlooked);
  return messages;
}

function statusPage() {
  const heading = html("h1", {}, "Status");
  if (warehouse.standings.length === 0) return [heading, quiet("The project has no loads.")];
  const rows = warehouse.standings.map((standing) => {
    const style = needsAttention(standing) ? "failed" : "";
    return [
      tableRow(STANDING_COLUMNS, standing, { class: style }),
      messageRow(STANDING_COLUMNS, standingMessages(standing), style),
    ];
  });
  const note = quiet(`Each job's last request, and what waited for it at ${warehouse.seenAt}. Times are UTC.`);
  return [heading, note, table("standings", STANDING_COLUMNS, rows)];
}

// The same for one job, at the head of its page.
function standingSection(name) {
  const standing = standingOf(name);
  if (!standing) return null;
  const { last, files, changes, stacked } = standing;
  const summary = [
    last ? [`Request ${last.request} of ${last.started} UTC: `, requestStatus(last)] : "Never run",
    files > 0 && `waiting files: ${grouped(files)}`,
    changes > 0 && `waiting changes: ${grouped(changes)}`,
    stacked > 0 && `on the error stack: ${grouped(stacked)}`,
  ];
  return html("div", { class: needsAttention(standing) ? "standing failed" : "standing" },
    html("p", {}, separated(summary, " · ")),
    html("div", { class: "messages" }, standingMessages(standing).map((message) => html("p", {}, message))));
}
