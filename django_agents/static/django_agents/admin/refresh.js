// Keeps #ag-live up to date, by asking the page's own URL for that part alone.
"use strict";
{
    const region = document.getElementById("ag-live");
    const notice = document.getElementById("ag-stale");
    const LONGEST_PAUSE_SECONDS = 30;
    const PATIENCE_SECONDS = 30;
    let failures = 0;
    let isPressed = false;
    let isAsking = false;
    let isSent = false;
    let timer;

    const isChanged = (field) =>
        field.matches("select") ? field.selectedIndex > 0 : field.checked !== field.defaultChecked;

    function isInUse() {
        const selection = getSelection();
        return (
            isPressed ||
            isSent ||
            (!selection.isCollapsed && selection.containsNode(region, true)) ||
            region.querySelector("select:focus") !== null ||
            [...region.querySelectorAll("input, select")].some(isChanged)
        );
    }

    // Changes `old` in place, so that focus, scrolling and what is unfolded all stay.
    function morph(old, fresh) {
        if (old.nodeType !== Node.ELEMENT_NODE) {
            if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
            return;
        }
        for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
            const value = fresh.getAttribute(name);
            // The server sends no style: a theme's script has set it.
            if (name === "open" || name === "style" || value === old.getAttribute(name)) continue;
            if (value === null) old.removeAttribute(name);
            else old.setAttribute(name, value);
        }
        morphChildren(old, fresh);
    }

    // An id keeps one button from turning into another under the pointer or the focus.
    const keyOf = (node) => `${node.nodeName}#${node.id ?? ""}`;

    // A node that is kept is never moved, since moving takes its focus away.
    function morphChildren(old, fresh) {
        const unmatched = [...old.childNodes];
        for (const child of [...fresh.childNodes]) {
            const index = unmatched.findIndex((node) => keyOf(node) === keyOf(child));
            // Text is not worth skipping an element for.
            if (index < 0 || (index > 0 && child.nodeType !== Node.ELEMENT_NODE)) {
                old.insertBefore(child, unmatched[0] ?? null);
                continue;
            }
            unmatched.splice(0, index).forEach((node) => node.remove());
            morph(unmatched.shift(), child);
        }
        unmatched.forEach((node) => node.remove());
    }

    const checkboxesOf = (root) => [...root.querySelectorAll("tr input.action-select")];
    const rowsOf = (root) => checkboxesOf(root).map((box) => box.value).join();

    function show(html) {
        const template = document.createElement("template");
        template.innerHTML = html;
        if (rowsOf(template.content) === rowsOf(region)) {
            morphChildren(region, template.content);
            return;
        }
        // Django's script for actions holds on to the checkboxes that it was started with.
        // Unfold's version of it also needs a parent.
        region.replaceChildren(template.content);
        if (rowsOf(region)) window.Actions(checkboxesOf(region), { parent: region });
    }

    function tell(trouble) {
        notice.textContent = trouble ? notice.dataset[trouble] : "";
        notice.hidden = !trouble;
    }

    // Resolves to whether there is any point in asking again.
    async function refresh() {
        const response = await fetch(region.dataset.url ?? location.href, {
            headers: { "X-Agents-Fragment": "1" },
            redirect: "manual",
            signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000),
        });
        if (response.type === "opaqueredirect" || [403, 404].includes(response.status)) {
            tell(response.status === 404 ? "gone" : "refused");
            return false;
        }
        if (!response.ok) throw new Error(response.statusText);
        const html = await response.text();
        if (!isInUse()) show(html);
        failures = 0;
        tell(null);
        return true;
    }

    async function tick() {
        if (isAsking) return;
        clearTimeout(timer);
        isAsking = true;
        let goesOn = true;
        try {
            if (!document.hidden && !isInUse()) goesOn = await refresh();
        } catch {
            failures += 1;
            tell("offline");
        }
        isAsking = false;
        if (goesOn) askLater();
    }

    function askLater() {
        const seconds = region.querySelector("[data-refresh-seconds]").dataset.refreshSeconds;
        timer = setTimeout(tick, 1000 * Math.min(seconds * 2 ** failures, LONGEST_PAUSE_SECONDS));
    }

    if (region) {
        region.addEventListener("pointerdown", (event) => (isPressed = event.button === 0));
        for (const type of ["pointerup", "pointercancel", "change"]) {
            document.addEventListener(type, () => (isPressed = false));
        }
        // A second click must send the same form, and not a newer one.
        region.addEventListener("submit", () => {
            isSent = true;
            setTimeout(() => (isSent = false), PATIENCE_SECONDS * 1000);
        });
        document.addEventListener("visibilitychange", tick);
        askLater();
    }
}
