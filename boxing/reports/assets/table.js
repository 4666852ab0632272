// Tables that sort, fold and filter, and that are two tab stops however long they are.

// A column has a `name`, a `cell(item)` that gives a text or a list of lines, and maybe a `class` and a `key(item)` to
// sort by. Of the options, `pick(item)` is what a click does, `parts(item)` are the rows that it unfolds into,
// `isChosen(item)` marks it, and `sorted` names the column by which the items start.
function table(columns, { pick, parts, isChosen, sorted, empty = "" } = {}) {
  const PAGE = 100;
  const [heading, body] = [html("tr", {}), html("tbody", {})];
  const more = html("button", { click: extend });
  const grid = html("table", {}, html("thead", {}, heading), body);
  const [nothing, itemOf] = [html("span", {}), new WeakMap()];
  const isNumber = (column) => column.class === "number";
  const collator = new Intl.Collator("en", { numeric: true });
  let [items, shown] = [[], 0];
  let order = columns.find(({ name }) => name === sorted);
  let isDescending = true;

  function inOrder(list) {
    if (!order) return list;
    const keyed = list.map((item) => [(order.key ?? order.cell)(item), item]);
    const compare = (a, b) => (typeof a === "number" ? a - b : collator.compare(a, b));
    return keyed.sort(([a], [b]) => (isDescending ? compare(b, a) : compare(a, b))).map(([, item]) => item);
  }

  function cell(column, item) {
    const lines = [column.cell(item)].flat().filter((line) => line !== "");
    const text = column.class === "wraps" ? wrappingAtDots : unbroken;
    return html("td", { class: column.class ?? "", title: lines.join("\n") }, lines.map((line) => html("div", {}, text(line))));
  }

  function row(item, classes = "") {
    const inner = parts?.(item) ?? [];
    let unfolded = [];
    function unfold(open) {
      for (const each of unfolded) each.remove();
      unfolded = open ? inOrder(inner).map((part) => row(part, "member")) : [];
      made.after(...unfolded);
      made.ariaExpanded = open;
      settle(made);
      mark();
    }
    function action() {
      pick(item);
      if (inner.length) unfold(!unfolded.length);
    }
    const keys = inner.length ? { ArrowRight: () => unfold(true), ArrowLeft: () => unfold(false) } : {};
    const made = html("tr", pick ? pickable(action, classes, keys) : {}, columns.map((column) => cell(column, item)));
    if (inner.length) made.ariaExpanded = false;
    itemOf.set(made, item);
    return made;
  }

  function extend(event) {
    const added = items.slice(shown, (shown += PAGE)).map((item) => row(item));
    body.append(...added);
    more.textContent = `Show more of the other ${whole(items.length - shown)}`;
    more.hidden = shown >= items.length;
    settle();
    mark();
    if (event) added[0].focus();
  }

  function mark() {
    if (isChosen) for (const each of body.rows) each.classList.toggle("chosen", isChosen(itemOf.get(each)));
  }

  function show(list) {
    [items, shown] = [inOrder(list), 0];
    grid.hidden = !items.length;
    nothing.textContent = items.length ? "" : empty;
    columns.forEach((column, at) => {
      heading.cells[at].ariaSort = column !== order ? null : isDescending ? "descending" : "ascending";
    });
    body.replaceChildren();
    extend();
  }

  for (const column of columns) {
    function click() {
      [order, isDescending] = [column, column === order ? !isDescending : isNumber(column)];
      show(items);
    }
    const title = sorted === undefined ? column.name : html("button", { click, tabindex: 0 }, column.name);
    heading.append(html("th", { class: column.class ?? "" }, title));
  }
  oneTabStop(heading, ["ArrowLeft", "ArrowRight"], "button");
  const settle = oneTabStop(body, ["ArrowUp", "ArrowDown"]);
  return { elements: [grid, more, nothing], show, mark };
}

// Fills a pane of the page with a table that follows the choice of step. Returns what shows other items in it.
function tableIn(id, columns, items, options) {
  const { elements, show, mark } = table(columns, options);
  byId(id).append(...elements);
  choice.listeners.push(mark);
  show(items);
  return (others) => {
    show(others);
    byId(id).scrollTop = 0;
  };
}

const figureColumn = (name, key, format) => ({ name, class: "number", key, cell: (item) => format(key(item)) });

// Calls `show` after each keystroke, with a test for the typed words. Returns what types some.
function filterBy(id, show) {
  const input = byId(id);
  input.oninput = () => show(matcher(input.value));
  return (words) => {
    input.value = words;
    input.oninput();
  };
}
