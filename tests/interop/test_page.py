"""Drives the page that `rulefold docs` writes, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from test_readers import ROOT, rulefold

HOSTILE = "</script><script>document.title = 'run'</script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, tmp_path):
    page, problems = browser.new_page(viewport={"width": 1400, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))

    def opened():
        rulefold(tmp_path, "docs")
        page.goto((tmp_path / "docs/index.html").as_uri())
        return page

    yield opened
    assert not problems


def test_the_shop(tmp_path, visit):
    shutil.copytree(ROOT / "fixtures/shop", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("warehouse"))
    project = tmp_path / "rulefold.toml"
    project.write_text(project.read_text().replace("[transformation.sales]\n", f'[transformation.sales]\ndescription = "{HOSTILE}"\n'))
    rulefold(tmp_path, "run")
    page = visit()
    expect(page.locator(".flow .node")).to_have_count(8)
    page.get_by_label("transformation sales").locator("circle").click()
    expect(page.locator(".description")).to_have_text(HOSTILE)
    assert page.title() == "sales · shop" and page.locator("img").count() == 0
    expect(page.locator(".targets .key")).to_have_count(5)
    expect(page.locator(".arrow")).to_have_count(10)
    expect(page.locator(".arrow[data-to=revenue]")).to_have_count(3)

    page.get_by_role("tab", name="standard").press("ArrowRight")
    expect(page.get_by_role("tab", name="dealer")).to_have_attribute("aria-selected", "true")
    expect(page.locator(".arrow[data-to=quantity]")).to_have_count(0)
    page.locator(".targets [data-field=revenue]").click()
    expect(page.locator(".arrow.lit")).to_have_count(3)
    expect(page.locator("aside pre")).to_have_text("dealer_part")
    expect(page.locator("aside")).to_contain_text("order_file.net (column NETWR)")
    page.keyboard.press("ArrowUp")
    expect(page.locator("aside h3")).to_have_text("sales.currency")

    page.keyboard.press("/")
    page.keyboard.type("netwr\n")
    expect(page.locator("h1")).to_have_text("order_file")
    page.locator("#search").fill("")
    page.get_by_role("link", name="Requests").click()
    expect(page.locator("tbody tr")).to_have_count(5)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator("#theme").click()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def wide_project(folder):
    fields = ", ".join(f'f{n} = "integer"' for n in range(200))
    rules = ", ".join(f'f{n} = "f{n} + f{n + 1}"' for n in range(1, 199, 9))
    text = f'source.s0 = {{ path = "s.csv", fields = {{ {fields} }} }}\n'
    for n in range(1, 101):
        text += f'store.s{n} = {{ kind = "standard", key = ["f0"], fields = {{ {fields} }} }}\n'
        text += f'transformation.t{n} = {{ source = "s{n // 4}", target = "s{n}", group.standard = {{ {rules} }} }}\n'
    (folder / "rulefold.toml").write_text(text)


def test_200_fields_and_100_transformations(tmp_path, visit):
    wide_project(tmp_path)
    page = visit()
    places = page.locator(".flow .node rect").evaluate_all("nodes => nodes.map(it => [it.x.baseVal.value, it.y.baseVal.value].join())")
    assert len(set(places)) == 101
    page.get_by_role("link", name="t100", exact=True).click()
    expect(page.locator(".arrow")).to_have_count(222)
    ends = page.locator(".arrow[data-to=f190]").evaluate_all("arrows => arrows.map(it => it.getPointAtLength(it.getTotalLength()).y)")
    assert len(ends) == 2 and ends[0] == ends[1]
    page.get_by_label("Filter fields").fill("f190")
    expect(page.locator(".targets .field")).to_have_count(1)
