// The side panel: the chosen step's cause, source, shard maps and traffic.

const sourceLine = (line) =>
  html("pre", {}, html("span", { class: "quiet" }, plan.lines[line].where), plan.lines[line].code);

function definitions(terms) {
  const given = Object.entries(terms).filter(([, meaning]) => meaning);
  return html("dl", {}, given.flatMap(([term, meaning]) => [html("dt", {}, term), html("dd", {}, meaning)]));
}

function shardMap(tensor, caption) {
  const map = mapOf(tensor);
  const ELIDED = -1;
  // Bands are in proportion, but one that stands for many pieces is as wide as its neighbour.
  function tracks(bands, least) {
    const lengths = bands.map((band) => lengthOf(band[2] === ELIDED ? bands[0] : band));
    return lengths.map((length) => `minmax(${least}px, ${(100 * length) / Math.max(...lengths, 1) || 1}fr)`).join(" ");
  }
  const edge = (band, dim) => html("div", { class: "quiet" }, dim !== null && `${band[0]}:${band[1]}`);
  const cells = map.rows.flatMap((row, down) => [
    edge(row, map.dims[0]),
    ...map.columns.map((column, across) => {
      const ranks = map.holders[down][across];
      const isBlank = !lengthOf(row) || !lengthOf(column) || row[2] === ELIDED || column[2] === ELIDED;
      const kind = isBlank ? "empty" : map.partial ? "partial" : "";
      const hue = (215 + (parseInt(ranks) || 0) * 137.5) % 360;
      return html("div", { class: `shard ${kind}`, style: `--hue: ${hue}`, title: `ranks ${ranks}` }, ranks);
    }),
  ]);
  const style =
    `grid-template: auto ${tracks(map.rows, 16)} / auto ${tracks(map.columns, 26)};` +
    `height: ${Math.max(84, 16 + 26 * map.rows.length)}px`;
  const dims = map.dims.map((dim, at) => dim !== null && `dim ${dim} ${["down", "across"][at]}`).filter(Boolean);
  return html(
    "figure",
    { class: map.columns.length > 2 ? "broad" : "" },
    html("figcaption", {}, `${caption} `, html("code", {}, map.layout)),
    html("div", { class: "shards", style }, html("div", {}), map.columns.map((band) => edge(band, map.dims[1])), cells),
    html("p", { class: "quiet" }, [`${[map.mesh, ...dims].join(", ")}.`, ...map.notes].join(" ")),
  );
}

function trafficMatrix([shape, unit], side) {
  const { labels, block, shapes } = plan.traffic;
  const [values, count] = [shapes[shape], labels.length];
  const most = Math.max(...values);
  const margin = 12 + 6 * Math.min(labels.at(-1).length, 4);
  const cell = (side - margin) / count;
  const canvas = html("canvas", { style: `width: ${side}px; height: ${side}px`, role: "img", "aria-label": "Traffic" });
  const context = contextOf(canvas, side, side);
  const edge = (index) => Math.round(margin + index * cell);
  const gap = cell > 6 ? 1 : 0;
  const [busy, rule] = ["collective", "rule"].map(colour);
  values.forEach((value, at) => {
    const [column, row] = [at % count, Math.floor(at / count)];
    const [x, y] = [edge(column), edge(row)];
    context.fillStyle = value ? busy : rule;
    // A canvas ignores an alpha that rounding has taken past 1.
    context.globalAlpha = value ? 1 - 0.8 * (1 - value / most) : 0.35;
    context.fillRect(x, y, edge(column + 1) - x - gap, edge(row + 1) - y - gap);
  });
  Object.assign(context, { globalAlpha: 1, fillStyle: colour("quiet"), textAlign: "center" });
  for (let at = 0; at < count; at += Math.ceil((count > 16 ? 1.3 : 0.6) * (margin / cell))) {
    context.fillText(parseInt(labels[at]), Math.min(margin + (at + 0.5) * cell, side - margin / 2 + 3), margin - 8);
    context.fillText(parseInt(labels[at]), margin / 2 - 2, margin + (at + 0.5) * cell);
  }
  canvas.onpointermove = (event) => {
    const [from, to] = [event.offsetY, event.offsetX].map((pixel) => Math.floor((pixel - margin) / cell));
    const bytes = values[from * count + to] * unit;
    showTip(event, labels[from] && labels[to] ? `${labels[from]} → ${labels[to]}: ${size(bytes)}` : "");
  };
  canvas.onpointerleave = (event) => showTip(event, "");
  const grouped = block > 1 ? ` Each stands for ${whole(block)} ranks.` : "";
  const legend = `Rows send, columns receive.${grouped} The strongest cell is ${size(most * unit)}.`;
  return html("div", { class: "matrix" }, canvas, html("p", { class: "quiet" }, legend));
}

function tensorRows(tensors, pick, chosen = null) {
  return table({ tensor: "wide", type: "", layout: "" }, tensors, (tensor) => ({
    cells: [plan.tensors[tensor].name, mapOf(tensor).type, mapOf(tensor).layout],
    attributes: pickable(() => pick(tensor), tensor === chosen ? "chosen" : ""),
  }));
}

const chooseTensor = (tensor) => choose(plan.tensors[tensor].step, tensor);

function collectiveDetails(step) {
  const { collective } = step;
  const { members, number } = collective;
  const member = members.find(({ after }) => after === choice.tensor) ?? members[0];
  const waited = idleDuring(step.span).reduce((sum, span) => sum + lengthOf(span), 0);
  const traffic = plan.traffic.each[number - 1];
  const neighbour = (at, sign, label) => {
    const click = () => choose(plan.collectives[at].step);
    return html("button", { "aria-label": label, ...(plan.collectives[at] ? { click } : { disabled: "" }) }, sign);
  };
  const arrows = [neighbour(number - 2, "‹", "Previous collective"), neighbour(number, "›", "Next collective")];
  const bucket = members.length > 1 && tensorRows(members.map(({ after }) => after), chooseTensor, member.after);
  return [
    html("div", { class: "heading" }, html("h2", {}, titleOf(step)), arrows),
    html("p", { id: "why" }, html("span", { class: "badge" }, member.asked ? "asked for" : "inferred"), member.why),
    member.lines.slice(0, 6).map(sourceLine),
    member.lines.length > 6 && html("p", { class: "quiet" }, `and ${counted(member.lines.length - 6, "more line")}`),
    definitions({
      received: `${size(collective.bytes)}; busiest rank ${size(collective.busiest)}`,
      predicted: `${duration(lengthOf(step.span))}; ${duration(waited)} waited for`,
      groups: collective.groups,
      "not fused": collective.unfused,
    }),
    bucket && [html("h3", {}, `Bucket of ${whole(members.length)} tensors`), html("div", { class: "scrolls" }, bucket)],
    html("h3", {}, "Who holds what"),
    html("p", {}, `${plan.tensors[member.after].name} `, html("code", {}, mapOf(member.after).type)),
    html("div", { class: "maps" }, shardMap(member.before, "before"), shardMap(member.after, "after")),
    traffic && [html("h3", {}, "Traffic"), trafficMatrix(traffic, 170)],
  ];
}

function stepDetails(step) {
  const made = step.results.length ? step.results : step.args;
  const caption = (tensor) => `${plan.tensors[tensor].name}: ${mapOf(tensor).type}, ${size(mapOf(tensor).bytes)} a rank`;
  return [
    html("h2", {}, titleOf(step)),
    sourceLine(step.line),
    definitions({ predicted: lengthOf(step.span) && duration(lengthOf(step.span)) }),
    html("h3", {}, "Who holds what"),
    made.map((tensor) => shardMap(tensor, caption(tensor))),
    step.args.length > 0 && [html("h3", {}, "Reads"), ...tensorRows(step.args, chooseTensor)],
  ];
}

function showDetails() {
  const [panel, step] = [byId("details"), plan.steps[choice.step]];
  const focused = panel.contains(document.activeElement) && document.activeElement.ariaLabel;
  const scrolled = choice.tensor === null ? 0 : (panel.querySelector(".scrolls")?.scrollTop ?? 0);
  panel.replaceChildren();
  filled(panel, {}, step.collective ? collectiveDetails(step) : stepDetails(step));
  panel.querySelector(".scrolls")?.scrollTo(0, scrolled);
  if (focused) [...panel.querySelectorAll("button")].find((button) => button.ariaLabel === focused)?.focus();
}
