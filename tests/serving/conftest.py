from tests.browser import browser, page, tab  # noqa: F401
