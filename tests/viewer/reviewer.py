"""A person at the viewer, with a mouse and a keyboard, in Chromium or in Firefox."""

import base64
import io
import json
import time
from urllib.parse import parse_qsl, urlencode

import numpy as np
from PIL import Image

PATIENCE_S = 60


class Reviewer:
    """Places are x and y in level-0 pixels. A subclass drives one browser."""

    def start(self, viewer, slide="a", x=320, y=320, scale=1):
        self.place = x, y, scale
        self.visit(f"{viewer.url}#{urlencode({'slide': slide, 'x': x, 'y': y, 'scale': scale})}")
        return self.wait()

    def look_at(self, x, y, scale):
        self.place = x, y, scale
        self.run(
            "new Promise(done => { addEventListener('hashchange', () => done(1), {once: true});"
            f"location.hash = 'x={x}&y={y}&scale={scale}' }})"
        )
        self.wait()

    def ask(self, selector, what):
        return self.run(f"document.querySelector({json.dumps(selector)})?.{what}")

    def text(self, selector):
        """The text that can be seen in an element, with single spaces."""
        is_shown = self.ask(selector, "checkVisibility()")
        return " ".join(self.ask(selector, "innerText").split()) if is_shown else ""

    def until(self, read, is_right):
        deadline = time.monotonic() + PATIENCE_S
        while not is_right(found := read()):
            assert time.monotonic() < deadline, f"{found!r}; {self.text('#messages')}"
            time.sleep(0.04)
        return found

    def sees(self, selector, words):
        return self.until(lambda: self.text(selector), lambda text: words in text)

    def wait(self, header="All saved"):
        """Until the header says this and all is drawn, with no problem shown."""
        both = "[window.saved?.textContent, window.map?.ariaBusy]"
        self.until(lambda: self.run(both), lambda found: found == [header, "false"])
        assert self.text("#problem") == ""
        return self

    def address(self):
        time.sleep(0.3)
        return dict(parse_qsl(self.run("location.hash")[1:]))

    def on_screen(self, places):
        (x, y, scale), middle = self.place, self._middle_of("#map")
        return (np.subtract(places, (x, y)) * scale + middle).tolist()

    def click(self, selector):
        self.ask(selector, "scrollIntoView({block: 'nearest'})")
        self.point([self._middle_of(selector)])

    def click_at(self, *places):
        for point in self.on_screen(places):
            self.point([point])

    def drag(self, places):
        self.point(self.on_screen(places))

    def press(self, keys):
        """Keys by Playwright's names, with spaces between them."""
        for key in keys.split():
            self.press_key(key)

    def teach(self, name, *places):
        self.press("t")
        self.type(name)
        self.press("Enter")
        if places:
            self.click_at(*places)

    def screenshot(self):
        return np.asarray(Image.open(io.BytesIO(self.png())).convert("RGB"), int)

    def colours_at(self, places):
        x, y = np.array(self.on_screen(places), int).T
        return self.screenshot()[y, x]

    def _middle_of(self, selector):
        box = self.ask(selector, "getBoundingClientRect().toJSON()")
        return [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]


class InChromium(Reviewer):
    def __init__(self, page):
        self.page, self.faults = page, []
        self.run, self.visit, self.png = page.evaluate, page.goto, page.screenshot
        self.press_key, self.type = page.keyboard.press, page.keyboard.type
        page.on("pageerror", self.faults.append)
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or self.faults.append(sent))

    def point(self, points):
        """Press the mouse's button at the first point, and let it go at the last."""
        self.page.mouse.move(*points[0])
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*point)
        self.page.mouse.up()


class InFirefox(Reviewer):
    def __init__(self, marionette):
        self.firefox, self.visit = marionette, marionette.navigate

    def run(self, expression):
        return self.firefox.execute_script(f"return {expression}", sandbox=None)

    def png(self):
        return base64.b64decode(self.firefox.screenshot(full=False))

    def type(self, text):
        self.firefox.actions.sequence("key", "keyboard").send_keys(text).perform()

    def press_key(self, key):
        from marionette_driver.keys import Keys

        names = [name.replace("Arrow", "Arrow_").upper() for name in key.split("+")]
        codes = [getattr(Keys, name, own) for name, own in zip(names, key.split("+"), strict=True)]
        keyboard = self.firefox.actions.sequence("key", "keyboard")
        for code in codes:
            keyboard.key_down(code)
        for code in reversed(codes):
            keyboard.key_up(code)
        keyboard.perform()

    def point(self, points):
        mouse = self.firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        first, *others = np.round(points).astype(int).tolist()
        mouse.pointer_move(*first, duration=0).pointer_down()
        for point in others:
            mouse.pointer_move(*point, duration=0)
        mouse.pointer_up().perform()
