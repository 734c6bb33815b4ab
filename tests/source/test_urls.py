import pytest

from reconciler.git.urls import identity_of
from reconciler.redaction import redact_urls


@pytest.mark.parametrize("login", ["TOKEN", "me:TOKEN", ":TOKEN", "me@work:TO@KEN", "me:TO/KEN", "me:TO'KEN"])
def test_whatever_stands_before_the_host_is_hidden(login):
    text = "cannot reach 'https://{0}@forge.test:8443/a.git' or ssh://{0}@forge.test/b"
    assert redact_urls(text.format(login)) == text.format("***")


@pytest.mark.parametrize(
    "text",
    ["git@forge.test:a.git", "https://forge.test:8443/@team/a", "http://[::1]/a@b", "s3://b/k is locked by me@host"],
)
def test_text_without_credentials_is_left_alone(text):
    assert redact_urls(text) == text


def test_a_line_of_megabytes_with_many_urls_is_redacted_to_its_end():
    urls = '"http://node:8000",' * 100_000
    assert redact_urls(f"{urls} https://me:TOKEN@forge.test,{urls}") == f"{urls} https://***@forge.test,{urls}"


@pytest.mark.parametrize(
    "url",
    [
        "https://forge.test/team/infra",
        "https://x-access-token:TOKEN@Forge.test/Team/infra.git/",
        "git@forge.test:team/infra.git",
        "forge.test:/team/infra",
        "ssh://git@ssh.forge.test:443/team/infra.git",
        "git://forge.test/team/infra.git",
    ],
)
def test_every_spelling_of_a_repository_has_one_identity(url):
    assert identity_of(url) == "forge.test/team/infra"


def test_azure_s_two_layouts_agree():
    assert identity_of("git@ssh.dev.azure.com:v3/o/p/r") == identity_of("https://o@dev.azure.com/o/p/_git/r")


def test_a_folder_is_known_by_its_real_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "infra")
    spellings = [f"{tmp_path}/infra/.git", f"file://{tmp_path}/infra", f"{tmp_path}/link/"]
    assert set(map(identity_of, spellings)) == {str(tmp_path / "infra")}
