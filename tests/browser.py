import json
import os
import subprocess


class Browser:
    """Headless Chromium, driven through its debugging pipe."""

    def __init__(self, program, profile):
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync"
        flags += " --disable-background-networking --disable-component-update"
        flags += " --remote-debugging-pipe" + " --no-sandbox" * (os.geteuid() == 0)
        # It listens on descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "-", program, *flags.split()]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.events, self.session = [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self):
        characters = iter(lambda: self.process.stdout.read(1) or b"\0", b"\0")
        self.events.append(json.loads(b"".join(characters)))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": 1, "method": method, "params": params} | self.session
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while "id" not in (answer := self.receive()):
            pass
        return answer["result"]

    def evaluate(self, code):
        options = {"awaitPromise": True, "returnByValue": True}
        return self.call("Runtime.evaluate", expression=code, **options)["result"]["value"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call(f"{domain}.enable")
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def errors(self):
        return self.seen("Log.entryAdded") + self.seen("Runtime.exceptionThrown")

    def requests(self):
        addresses = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        return [url for url in addresses if not url.startswith("data:")]

    def close(self):
        # Closing the pipe ends the browser.
        self.process.communicate(timeout=60)
