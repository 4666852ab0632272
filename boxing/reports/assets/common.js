// The plan's data, the current choice, and small builders. Strings only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const plan = JSON.parse(byId("plan").textContent);
for (const collective of plan.collectives) plan.steps[collective.step].collective = collective;

plan.steps.forEach((step, index) => (step.index = index));

const choice = { step: null, tensor: null, listeners: [] };

function choose(step, tensor = null) {
  Object.assign(choice, { step, tensor });
  for (const listener of choice.listeners) listener();
}

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("graph-view").namespaceURI, tag), attributes, children);

const whole = (number) => Math.round(number).toLocaleString("en");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (number) => (number < 99.95 ? number.toFixed(1) : whole(number));
const sum = (items, figure) => items.reduce((total, item) => total + figure(item), 0);
const largest = (items, figure) => items.reduce((a, b) => (figure(b) > figure(a) ? b : a));
const where = (line) => plan.lines[line].where;
const clipped = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const ending = (text, most) => (text.length > most ? "…" + text.slice(1 - most) : text);
const lengthOf = ([start, end]) => end - start;
const mapOf = (tensor) => plan.maps[plan.tensors[tensor].map];
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let unit = 0;
  for (; bytes >= 1023.5 && unit < units.length - 1; unit++) bytes /= 1024;
  return `${unit ? rounded(bytes) : whole(bytes)} ${units[unit]}`;
}

function duration(seconds) {
  if (seconds >= 0.9995) return `${rounded(seconds)} s`;
  return seconds >= 0.9995e-3 ? `${rounded(seconds * 1e3)} ms` : `${rounded(seconds * 1e6)} µs`;
}

function percent(part, all) {
  const share = all ? (100 * part) / all : 0;
  return share > 0 && share < 1 ? "<1%" : share > 99 && share < 100 ? ">99%" : `${whole(share)}%`;
}

// The items that share each key, as [key, items, total], with the largest total first.
function grouped(items, keyOf, figure) {
  const groups = new Map();
  for (const item of items) groups.get(keyOf(item))?.push(item) ?? groups.set(keyOf(item), [item]);
  return [...groups].map(([key, group]) => [key, group, sum(group, figure)]).sort((a, b) => b[2] - a[2]);
}

const sharesOf = (members) => grouped(members, ({ lines }) => lines[0], ({ bytes }) => bytes);

// Text that never wraps within a range, such as 128-255, or between a figure and its unit.
const WHOLE = /(\d+[-:]\d+|\d[\d,.]* (?:[KMGTP]iB|B|[mµu]?s)\b)/;
const unbroken = (text) =>
  text.split(WHOLE).map((part, at) => (at % 2 ? html("span", { class: "unbroken" }, part) : part));

const wrappingAtDots = (text) => text.split(/(?<=\.)(?!\d)/).flatMap((part) => [...unbroken(part), html("wbr", {})]);

// A test for text in lower case that has all the typed words. A number matches whole, so layers.1 is not layers.12.
function matcher(typed) {
  const patterns = typed.toLowerCase().split(/\s+/).map((word) => {
    const literal = word.replace(/[^\w]/g, "\\$&");
    return new RegExp((/^\d/.test(word) ? "(?<!\\d)" : "") + literal + (/\d$/.test(word) ? "(?!\\d)" : ""));
  });
  return (text) => patterns.every((pattern) => pattern.test(text));
}

// All that a search may find a step by.
function wordsOf(step) {
  if (step.words) return step.words;
  const name = (tensor) => plan.tensors[tensor].name;
  const about = step.collective
    ? step.collective.members.flatMap(({ after, why, lines }) => [name(after), why, ...lines.map(where)])
    : [where(step.line), ...step.results.map(name), ...step.args.map(name)];
  return (step.words = [titleOf(step), ...about].join(" ").toLowerCase());
}

function titleOf(step) {
  const { collective } = step;
  if (collective) return `#${collective.number} ${collective.kind} over ${collective.over}`;
  return step.role === "compute" || step.name === step.op ? step.name : `${step.op} ${step.name}`;
}

// A keydown listener, from each key's name to its action. It leaves the browser's own shortcuts alone.
const onKeys = (actions) => (event) => {
  if (!actions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
  if (actions[event.key](event) === false) return;
  event.preventDefault();
  event.stopPropagation();
};

// Attributes for something that the mouse or the keyboard can pick.
function pickable(action, classes = "", keys = {}) {
  return { class: `pick ${classes}`, tabindex: 0, click: action, keydown: onKeys({ Enter: action, " ": action, ...keys }) };
}

// Makes the children of `parent` one tab stop, among which two keys move. Call what it returns when they change.
function oneTabStop(parent, [back, forth], selector = ".pick") {
  const items = () => [...parent.querySelectorAll(selector)];
  const settle = (current = parent.querySelector(`${selector}[tabindex="0"]`)) => {
    for (const item of items()) item.tabIndex = item === current ? 0 : -1;
  };
  const move = (to) => (event) => void items()[to(items().indexOf(event.target))]?.focus();
  const moves = { [back]: (at) => at - 1, [forth]: (at) => at + 1, Home: () => 0, End: () => items().length - 1 };
  filled(parent, {
    focusin: (event) => event.target.matches(selector) && settle(event.target),
    keydown: onKeys(Object.fromEntries(Object.entries(moves).map(([key, to]) => [key, move(to)]))),
  }, []);
  settle();
  return settle;
}

function showTip(event, text) {
  const tip = byId("tip");
  tip.hidden = !text;
  tip.textContent = text;
  tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY + 16}px`;
}

// A context that draws in CSS pixels, sharp on any screen.
function contextOf(canvas, width, height) {
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}
