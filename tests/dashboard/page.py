"""The dashboard in a browser, used as a person would: by the names of what is on it."""

import json
import re
import time

from tests.harness import eventually

TAB, ENTER, SHIFT, ESCAPE = "\ue004", "\ue007", "\ue008", "\ue00c"
NAME = """(each => (each.ariaLabel ?? each.labels?.[0]?.[
    each.type === 'checkbox' ? 'lastChild' : 'firstChild'].textContent ?? each.textContent)
    .trim())"""
FIND = f"""
const scope = document.querySelector('dialog[open]') ?? document
return [...scope.querySelectorAll('a, button, input, select')].find(each =>
    each.checkVisibility() && !each.ariaBusy && {NAME}(each) === arguments[0])
"""
# Chromium reports every refusal by the server, such as the 404 for a sandbox that has ended.
REFUSAL = re.compile(r"(\S+) - Failed to load resource: .* status of (\d+)")


class Page:
    def __init__(self, send, url):
        self.send, self.url = send, url

    def run(self, script, *arguments):
        return self.send("execute/sync", script=script, args=arguments)

    def cdp(self, command, **params):
        return self.send("goog/cdp/execute", cmd=command, params=params)

    def go(self, target):
        self.send("url", url=f"{self.url}/#/{target}")

    def text(self, selector="body"):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def sees(self, *words, within="body"):
        try:
            eventually(lambda: all(map(self.text(within).__contains__, words)))
        except AssertionError:
            raise AssertionError(f"{words} is not in:\n{self.text()}") from None

    def sees_no(self, word, within="body"):
        eventually(lambda: word not in self.text(within))

    def _use(self, name, command, **body):
        """A live list may be drawn again between the finding and the using."""
        deadline = time.monotonic() + 15
        while time.monotonic() < deadline:
            if found := self.run(FIND, name):
                try:
                    return self.send(f"element/{next(iter(found.values()))}/{command}", **body)
                except AssertionError as error:
                    if "stale element" not in str(error):
                        raise
            time.sleep(0.05)
        raise AssertionError(f"nothing is named {name!r} in:\n{self.text()}")

    def click(self, name):
        self._use(name, "click")

    def fill(self, name, text):
        self._use(name, "value", text=text)

    def press(self, keys, holding=None):
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        if holding:
            down, up = ({"type": kind, "value": holding} for kind in ("keyDown", "keyUp"))
            actions = [down, *actions, up]
        self.send("actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def focused(self):
        return self.run(f"return {NAME}(document.activeElement)")

    def tab_to(self, name, holding=None):
        eventually(lambda: self.run(FIND, name))
        for _ in range(50):
            if self.focused() == name:
                ring = "return getComputedStyle(document.activeElement).outlineStyle"
                assert self.run(ring) == "solid"
                return
            self.press(TAB, holding)
        raise AssertionError(f"the keyboard does not reach {name!r}")

    def sign_in(self, key, target="sandboxes"):
        self.go(target)
        self.fill("API key", key + ENTER)
        self.sees("Sign out")

    def prints(self, *words):
        self.sees(*words, within=".xterm-rows")

    def stored(self):
        return json.loads(self.run("return JSON.stringify({...localStorage, ...sessionStorage})"))

    def requests(self):
        return self.run("return performance.getEntriesByType('resource').map(each => each.name)")

    def errors(self):
        """Those since the last call, but for refusals of the API's."""
        said = (each["message"] for each in self.send("se/log", type="browser"))
        return [
            message
            for message in said
            if not (refusal := REFUSAL.match(message))
            or refusal[1].startswith(f"{self.url}/dashboard/")
            or refusal[2] not in ("400", "401", "404", "409", "502")
        ]
