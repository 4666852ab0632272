// The plan's data, the current choice, and small builders. Strings only ever become text nodes.
"use strict";

const byId = (id) => document.getElementById(id);
const plan = JSON.parse(byId("plan").textContent);
for (const collective of plan.collectives) plan.steps[collective.step].collective = collective;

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

function titleOf(step) {
  const { collective } = step;
  if (collective) return `#${collective.number} ${collective.kind} over ${collective.over}`;
  return step.role === "compute" || step.name === step.op ? step.name : `${step.op} ${step.name}`;
}

// Attributes for something that the mouse or the keyboard can pick.
function pickable(action, classes = "") {
  const keydown = (event) => event.key === "Enter" && action();
  return { class: `pick ${classes}`, tabindex: 0, click: action, keydown };
}

// `columns` maps each heading to its cells' class. Rows are built a page at a time.
function table(columns, items, describe) {
  const PAGE = 100;
  const classes = Object.values(columns);
  const heading = html("tr", {}, Object.keys(columns).map((name, at) => html("th", { class: classes[at] }, name)));
  const body = html("tbody", {});
  let shown = 0;
  const more = html("button", { click: extend });
  function extend() {
    for (const item of items.slice(shown, (shown += PAGE))) {
      const { cells, attributes = {} } = describe(item);
      body.append(html("tr", attributes, cells.map((cell, at) => html("td", { class: classes[at], title: cell }, cell))));
    }
    more.textContent = `Show more of the other ${whole(items.length - shown)}`;
    more.hidden = shown >= items.length;
  }
  extend();
  return [html("table", {}, html("thead", {}, heading), body), more];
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
