from tests.configs.reference import PAGE, updated_page


def test_the_manual_lists_todays_settings():
    current = PAGE.read_text("utf-8") == updated_page()
    assert current, "docs/configuration.md is stale: run `python -m tests.configs.reference`."
