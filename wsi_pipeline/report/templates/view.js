// Keeps the reader's view of the cohort report: the value of each control, and the place.
// The controls go into the address, so that a copied link shows the same. Both go into the tab's
// storage, so that Back, and "All slides" in a slide's report, return to where the reader was.

const controls = [...document.querySelectorAll("[data-view]")];
const scrollers = [document.scrollingElement, ...document.querySelectorAll(".scroll")];
const valueOf = (control) => control.type === "checkbox" ? String(control.checked) : control.value;
const defaults = new Map(controls.map((control) => [control, valueOf(control)]));

function currentView() {
  const changed = controls.filter((control) => valueOf(control) !== defaults.get(control));
  return String(new URLSearchParams(changed.map((control) => [control.id, valueOf(control)])));
}

function set(control, value = defaults.get(control)) {
  const isUnknown = control.options && ![...control.options].some((one) => one.value === value);
  if (isUnknown || value === valueOf(control)) return;
  if (control.type === "checkbox") control.checked = value === "true";
  else control.value = value;
  control.dispatchEvent(new Event("input"));
}

function showView(view) {
  const values = new URLSearchParams(view);
  for (const control of controls) set(control, values.get(control.id) ?? undefined);
}

const writeAddress = () => history.replaceState(null, "", `#${currentView()}`);

function choose(row) {
  document.querySelector(".listing .chosen")?.classList.remove("chosen");
  row?.classList.add("chosen");
}

// Goes to a section, to a row, or to a table's box "Only those to check", and keeps the view.
function goTo(target) {
  const section = target.closest("section");
  if (target.hidden || target.matches("[data-view]")) {
    for (const input of section.querySelectorAll("input")) set(input);
  }
  if (target.matches("[data-view]")) set(target, "true");
  if (target.matches("tr")) {
    choose(target);
    target.scrollIntoView({ block: "center" });
  } else section.scrollIntoView();
  if (!target.matches("input")) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  writeAddress();
}

// A browser that blocks storage throws. The address then still holds the view.
function withStorage(use) {
  try {
    return use(sessionStorage, `wsi-pipeline ${location.pathname}`);
  } catch {
    return null;
  }
}

function arrive() {
  const left = withStorage((storage, key) => JSON.parse(storage.getItem(key)));
  const hash = location.hash.slice(1);
  showView(hash.includes("=") ? hash : left?.view ?? "");
  const target = document.getElementById(hash);
  if (target?.closest("section")) return goTo(target);
  writeAddress();
  if (left?.view !== currentView()) return;
  const row = document.getElementById(left.row);
  choose(row);
  row?.querySelector("a").focus({ preventScroll: true });
  scrollers.forEach((scroller, at) => scroller.scrollTo(...(left.places[at] ?? [0, 0])));
}

function leave() {
  const places = scrollers.map((scroller) => [scroller.scrollLeft, scroller.scrollTop]);
  const state = { view: currentView(), places, row: document.querySelector("tr.chosen[id]")?.id };
  withStorage((storage, key) => storage.setItem(key, JSON.stringify(state)));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href], [data-link]");
  const address = link?.dataset.link ?? link?.getAttribute("href");
  if (address?.startsWith("#")) {
    event.preventDefault();
    const target = document.getElementById(address.slice(1));
    if (target) goTo(target);
  } else if (address) choose(link.closest("tr"));
});
document.addEventListener("input", writeAddress);
history.scrollRestoration = "manual";
addEventListener("pageshow", arrive);
addEventListener("pagehide", leave);
addEventListener("hashchange", () => {
  leave();
  arrive();
});
