"""What the console's tests work on, and the steps that a person takes."""

SHOP = """
CREATE TABLE products (id int PRIMARY KEY, name text NOT NULL, price numeric(8, 2));
INSERT INTO products VALUES (1, 'Tea', 9), (2, 'Cup', 10), (3, 'Pot', 80);
CREATE TABLE events (id int PRIMARY KEY, amount int, note text);
INSERT INTO events SELECT n, n, repeat('é', 784) FROM generate_series(1, 2) n;
INSERT INTO events SELECT n, n FROM generate_series(3, 250) n;
CREATE SCHEMA hr;
CREATE TABLE hr."Staff/2" (id int, "Full name" text);
CREATE TABLE counters (name text PRIMARY KEY, n int DEFAULT 0);
INSERT INTO counters VALUES ('lost'), ('unsent'), ('twice'), ('slow'), ('restart'), ('undo'), ('proxy');
"""
CONFIGURATION = """
[databases.shop]
url = "SHOP_URL"
access_mode = "admin"
max_rows = 100
max_affected_rows = 100
allow_functions = ["pg_sleep"]
[databases.archive]
url = "sqlite:///archive.db"
access_mode = "full"
[tools.ring]
handler = "tools.py:ring"
access_mode = "readwrite"
[tools.echo]
handler = "tools.py:echo"
"""
HANDLERS = '''
from pathlib import Path

def ring() -> str:
    """Ring the bell."""
    Path(__file__).with_name("rung").touch()
    return "Rung."

def echo(confirmed: bool) -> str:
    """Say it back."""
    return f"It is {confirmed}."
'''
PEOPLE = """
version = 1
[tokens.ann]
token = "token-of-ann"
access_mode = "admin"
[tokens.cai]
token = "token-of-cai"
"""


def is_answer(route):
    return "inputResponses" in route.request.post_data


class Console:
    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def run(self, sql):
        self.fill("[name=sql]", sql)
        self.press("[name=sql]", "Control+Enter")

    def go(self, label):
        self.click(f"nav a:text-is('{label}'), nav a[title='{label}']")
        self.wait_for_selector(f"nav a[aria-current]:has-text('{label}')", state="attached")

    def sign_in(self, token):
        self.fill("#token", token)
        self.press("#token", "Enter")

    def sees(self, selector, text=""):
        self.locator(selector, has_text=text).first.wait_for()

    def count(self, selector):
        return self.locator(selector).count()

    def cells(self):
        self.sees("#page table")
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        return self.locator("#page tr").evaluate_all(cells)

    def is_on_screen(self, selector):
        box, screen = self.locator(selector).first.bounding_box(), self.viewport_size
        return box["y"] >= 0 and box["y"] + box["height"] <= screen["height"]

    def downloaded(self, selector):
        with self.expect_download() as download:
            self.click(selector)
        return download.value.path().read_text(encoding="utf-8-sig")
