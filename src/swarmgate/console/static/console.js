// Submits forms to admin operations, and keeps the page current. An operation's answer is always shown as text,
// never as HTML.
const $ = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const SETTLE_MS = 1000; // A control that has appeared, moved or changed takes no click for this long.
const SLOW_REFRESH_MS = 3000; // The badge stops saying Live when a refresh takes longer than this.
const SLOW_OPERATION_MS = 10000;
const REFRESH_TIMEOUT_MS = 30000;

// The gateway escapes the invisible characters of a page. This does the same for the answers that the script shows.
function visible(text) {
  return text.replace(/(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc]/gu, (char) => {
    const code = char.codePointAt(0);
    const [letter, digits] = code > 0xffff ? ["U", 8] : code > 0xff ? ["u", 4] : ["x", 2];
    return `\\${letter}${code.toString(16).padStart(digits, "0")}`;
  });
}

// Never throws. A failure has an `error`, and `changed` is true, false, or undefined if that is not known.
async function post(path, body) {
  const headers = { "content-type": "application/json", "x-csrf-token": document.body.dataset.csrf ?? "" };
  const response = await fetch(path, { method: "POST", headers, body }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) return { error: response ? `The answer could not be read (HTTP ${response.status}).` : "The gateway did not answer." };
  if (response.ok) return answer;
  const error = answer.error?.message ?? answer.error ?? `The answer was HTTP ${response.status}.`;
  return { error, status: response.status, changed: response.status < 500 ? false : answer.changed };
}

// A failure stays until it is clicked, or until the next operation begins.
let toastTimer;
function showToast(text, failed = false) {
  const toast = $("#toast");
  toast.textContent = visible(text);
  toast.classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  if (!failed) toastTimer = setTimeout(() => (toast.textContent = ""), 4000);
}

const CONTROLS = "form[data-operation] button, form[data-instant] input";
const settleTimers = new WeakMap();

// Runs `change`, and briefly disables each control that it adds, moves or switches. A click that was already on its
// way was meant for whatever stood there before.
function changePage(change) {
  const look = (control) => ({ box: control.getBoundingClientRect(), seen: control.dataset.seen });
  const before = new Map(all(CONTROLS).map((control) => [control, look(control)]));
  change();
  const changed = all(CONTROLS).filter((control) => {
    const [then, now] = [before.get(control), look(control)];
    return !then || then.seen !== now.seen || Math.hypot(now.box.x - then.box.x, now.box.y - then.box.y) > 4;
  });
  for (const control of changed) {
    control.ariaDisabled = "true";
    clearTimeout(settleTimers.get(control));
    settleTimers.set(control, setTimeout(() => (control.ariaDisabled = null), SETTLE_MS));
  }
}

// The server does not know these attributes, so a refresh keeps them.
const CLIENT_ATTRIBUTES = ["open", "aria-busy", "aria-disabled"];

// An element with a key is never reused for another. A form's key is what it does, so it cannot come to do something else.
const keyOf = (node) => node.id || (node.dataset?.operation ? node.dataset.operation + (node.dataset.args ?? "") : "");

// Makes `old` match `next`. It changes only what differs, so focus, scrolling and half-typed text stay. An edited
// field also keeps the value that its edit began from, unless it is in the form `refused` and that value is out of date.
function morph(old, next, refused) {
  if (old.isEqualNode(next)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = next.data);
  if (old.matches("[data-keep], [data-holds]:is(:hover, :focus-within)")) return;
  if (old.dataset.path && isChanged(old)) {
    if (old.form === refused && old.dataset.seen !== next.dataset.seen) old.replaceWith(next);
    return;
  }
  const [state, source] = [old.type === "checkbox" ? "checked" : "value", old.dataset.path ? next : old.matches("select") ? old : null];
  const value = source?.[state];
  for (const { name } of [...old.attributes]) if (!CLIENT_ATTRIBUTES.includes(name) && !next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const keys = new Set([...next.children].map(keyOf));
  const kept = new Map();
  for (const child of [...old.children].filter(keyOf)) keys.has(keyOf(child)) ? kept.set(keyOf(child), child) : child.remove();
  let at = old.firstChild;
  const drop = () => ([at] = [at.nextSibling, at.remove()]);
  for (const child of [...next.childNodes]) {
    const key = keyOf(child);
    while (kept.has(key) && at && !keyOf(at)) drop();
    const same = key ? kept.get(key) : at && !keyOf(at) && at.nodeName === child.nodeName && at;
    if (same && same === at) at = at.nextSibling;
    else old.insertBefore(same || child, at);
    if (same) morph(same, child, refused);
  }
  while (at) drop();
  // A setting shows the gateway's value. Any other list keeps its choice, or has none if that option has gone.
  if (source && old[state] !== value) old[state] = value;
}

function showState(state) {
  const live = $("#live");
  if (live && live.dataset.state !== "Paused") live.textContent = live.dataset.state = state;
}

// Brings the page up to date, and says whether it could.
let [lastAsked, lastShown] = [0, 0];
async function refresh(refused) {
  const mine = ++lastAsked;
  const slow = setTimeout(() => mine > lastShown && showState("No answer"), SLOW_REFRESH_MS);
  const response = await fetch(location.href, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) }).catch(() => null);
  const html = response?.ok && (await response.text().catch(() => null));
  clearTimeout(slow);
  if (response?.status === 401) location.reload();
  if (mine < lastShown) return true;
  const next = html && $("#content", new DOMParser().parseFromString(html, "text/html"));
  showState(next ? "Live" : "Offline");
  if (!next) return false;
  lastShown = mine;
  changePage(() => morph($("#content"), next, refused));
  return true;
}

// Refreshes a page that has not been updating. It is not called live until the gateway has answered.
function catchUp() {
  showState("Updating");
  refresh();
}

async function keepRefreshing(live) {
  document.addEventListener("visibilitychange", () => document.hidden || live.dataset.state === "Paused" || catchUp());
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, live.dataset.seconds * 1000));
    if (!document.hidden && live.dataset.state !== "Paused") await refresh();
  }
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if ("list" in field.dataset) return field.value.split(/[,\n]/).map((each) => each.trim()).filter(Boolean);
  if (field.value.trim() === "") return null;
  return field.type === "number" ? field.valueAsNumber : field.value;
}

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  return field.options ? !field.selectedOptions[0].defaultSelected : field.value !== field.defaultValue;
}

function bodyOf(form) {
  if (form.dataset.operation === "overrides/set") {
    const changed = all("[data-path]", form).filter(isChanged);
    if (!changed.length) throw new Error("No field has been edited.");
    const changeOf = (field) => ({ path: JSON.parse(field.dataset.path), value: valueOf(field), seen: JSON.parse(field.dataset.seen) });
    return JSON.stringify({ changes: changed.map(changeOf) });
  }
  const pairs = Object.entries(JSON.parse(form.dataset.args ?? "{}")).map(([name, value]) => [name, JSON.stringify(value)]);
  for (const field of all("[name]", form).filter((each) => valueOf(each) !== null)) {
    if ("json" in field.dataset) JSON.parse(field.value); // This only checks it. It is sent as typed, because parsing rounds long numbers.
    pairs.push([field.name, "json" in field.dataset ? field.value : JSON.stringify(valueOf(field))]);
  }
  return `{${pairs.map(([name, value]) => `"${name}":${value}`)}}`;
}

// The results of these operations are shown in their forms, as a heading and a text.
const resultViews = {
  "tokens/create": (token) => [`Copy the token ${token.name} now. It is not shown again.`, token.secret],
  "mask/preview": ({ text, masked }) => [
    Object.entries(masked).map(([kind, count]) => `${count} ${kind}`).join(", ") || "Nothing to mask",
    text,
  ],
  "tools/call": (result) => [
    result._meta?.["dev.swarmgate/error"] ?? (result.isError ? "The tool reported an error" : "Answered"),
    (result.content ?? []).map((block) => block.text ?? `[${block.type}]`).join("\n\n"),
  ],
};

// Makes what was saved the state that the form's settings return to.
function keepEdits(form) {
  for (const field of all("[data-path]", form)) {
    if (field.options) for (const option of field.options) option.defaultSelected = option.selected;
    else if (field.type === "checkbox") field.defaultChecked = field.checked;
    else field.defaultValue = field.value;
  }
}

const unknownOutcome = (operation) => `It is not known whether the ${operation === "tools/call" ? "call" : "change"} was made.`;

async function signInOrOut(form) {
  const { operation } = form.dataset;
  const { error } = await post(operation, bodyOf(form));
  if (error) showToast(error, true);
  else if (operation === "sign-in" && location.pathname.endsWith("/sign-in")) location.replace(`./${location.search}`);
  else location.reload();
}

async function perform(form) {
  const { operation, done } = form.dataset;
  let body;
  try {
    body = bodyOf(form);
  } catch (error) {
    return showToast(`Nothing was changed. ${error.message}`, true);
  }
  const slow = setTimeout(() => showToast(`The gateway has not answered yet. ${unknownOutcome(operation)}`, true), SLOW_OPERATION_MS);
  const { result, warnings, error, status, changed } = await post(operation.startsWith("account/") ? operation : `api/${operation}`, body);
  clearTimeout(slow);
  showToast("");
  if (status === 401 && operation.startsWith("account/")) return location.reload(); // This signs the person in again.
  if (error) {
    if ("instant" in form.dataset) form.reset();
    if (status !== 401) await refreshBriefly(form); // After a 401 it would lead to the sign-in page, and lose the message.
    return showToast(changed ? error : changed === false ? `Nothing was changed. ${error}` : `${unknownOutcome(operation)} ${error}`, true);
  }
  if (operation === "account/connect") return location.assign(result.url);
  if (operation in resultViews) {
    changePage(() => {
      [$(".answer b", form).textContent, $(".answer pre", form).textContent] = resultViews[operation](result).map(visible);
      $(".answer", form).hidden = false;
    });
  }
  keepEdits(form);
  if (done) form.reset();
  // A warning says that a replica has not confirmed the change.
  const notes = (await refreshBriefly()) ? warnings : [...warnings, "The page could not be updated, so it may be out of date."];
  showToast([done ?? "", ...notes].join(" ").trim(), notes.length > 0);
}

// An operation's outcome is told with the page that shows it, but does not wait long for that page.
function refreshBriefly(refused) {
  return Promise.race([refresh(refused), new Promise((resolve) => setTimeout(resolve, SLOW_REFRESH_MS, false))]);
}

async function submit(form) {
  const { operation, confirm: question } = form.dataset;
  if (form.ariaBusy === "true" || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  showToast("");
  await (operation.startsWith("sign-") ? signInOrOut(form) : perform(form)).finally(() => (form.ariaBusy = null));
}

// Enter in a field also arrives here, as a click on its form's button.
document.addEventListener("click", (event) => {
  const control = event.target.closest(CONTROLS);
  if (!control) return;
  if (event.detail > 1 || control.form.ariaBusy === "true") return event.preventDefault(); // A double click counts once.
  if (control.ariaDisabled !== "true") return;
  event.preventDefault();
  showToast("The page changed just before that click, so the click did nothing. Look again, then repeat it.", true);
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.operation) return;
  event.preventDefault();
  submit(event.target);
});

document.addEventListener("change", ({ target }) => {
  if (target.form && "instant" in target.form.dataset) target.form.requestSubmit();
  const start = target.selectedOptions?.[0].dataset.start;
  if (start) $("[data-json]", target.form).value = start;
});

document.addEventListener("click", ({ target }) => {
  if (target.id === "live") {
    target.textContent = target.dataset.state = target.dataset.state === "Paused" ? "Updating" : "Paused";
    if (target.dataset.state !== "Paused") catchUp();
  }
  if (target.id === "toast" && getSelection().isCollapsed) showToast("");
  if (!target.closest("a, button") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a.row")?.click();
});

// A far longer text would not fit in the page's address, and `maxlength` would cut a pasted one without a word.
document.addEventListener("input", ({ target }) => {
  if (!target.dataset.longest) return;
  const longest = Number(target.dataset.longest);
  const isTooLong = [...target.value.trim()].length > longest;
  target.setCustomValidity(isTooLong ? `This is longer than ${longest.toLocaleString("en")} characters.` : "");
});

// A filter that is left blank is no filter, so it stays out of the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!("filters" in target.dataset)) return;
  for (const field of all("[name]:not([type=hidden])", target)) {
    if (field.value.trim() || "emptyCounts" in field.dataset) formData.set(field.name, field.value.trim());
    else formData.delete(field.name);
  }
});

// A chart is one stop for the Tab key, and the arrows move between its columns.
document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || !event.target.matches(".plot a")) return;
  const columns = all("a", event.target.closest(".plot"));
  columns[columns.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});

// Signs in with a one-time link. The link carries its code after the #, which reaches no log and no preview.
function useLink() {
  const form = $("[data-operation=sign-in]");
  if (!form || !location.hash) return;
  form.elements.credential.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  submit(form).then(() => form.reset());
}

useLink();
addEventListener("hashchange", useLink);
addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // Back may bring a page as it was left.
$("nav [aria-current]")?.parentElement.scrollTo({ left: $("nav [aria-current]").offsetLeft - 120 });
if ($("#live")) keepRefreshing($("#live"));
