import base64
import gzip
import io
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.artifacts.formats.reading import LimitError
from orchestrator.results.masking import URL_CREDENTIALS, Masker, SecretFinder, without_credentials


@given(st.lists(st.text("ab\n", max_size=9)), st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=3))
def test_a_stream_is_masked_alike_however_it_is_cut(chunks, secrets):
    masker, written = Masker(secrets), bytearray()
    sink = masker.stream(written.extend)
    for chunk in [*filter(None, chunks), ""]:
        sink(chunk.encode())
    assert written.decode() == masker.text("".join(chunks))
    assert not any(secret in written.decode() for secret in secrets)


def test_a_secret_is_masked_in_the_ways_that_tools_spell_it():
    masker = Masker(["a<b&'c d", "line one\nline two"], urls=["http://me:p%40ss@proxy.invalid ssh://user@x.invalid"])
    text = "a&lt;b&amp;'c d a%3Cb%26%27c%20d line two p@ss me:p%40ss user"
    assert masker.text(text) == "*** *** *** *** *** user"
    assert without_credentials("https://me:p@ss@x.invalid/a@b") == "https://***@x.invalid/a@b"


@given(st.binary(max_size=5), st.text("abcdef0123", min_size=12, max_size=20), st.binary(max_size=5))
def test_a_secret_is_masked_wherever_it_lies_in_base64(before, secret, after):
    encoded = base64.b64encode(before + secret.encode() + after).decode()
    assert len(Masker([secret]).text(encoded).replace("***", "")) <= len(encoded) - len(secret)


def test_credentials_are_found_in_bare_proxies_tokens_and_secrets_but_not_in_references_to_variables():
    urls = ["me:bare-one@proxy.invalid:3128", "https://0123456789abcdef:x@x.invalid", "curl http://me:$WORD@x.invalid"]
    masker = Masker(["https://me:inner-one@x.invalid"], urls=urls)
    assert masker.text("bare-one 0123456789abcdef inner-one $WORD") == "*** *** *** $WORD"


def test_whole_lines_are_not_held_back():
    written = bytearray()
    Masker(["a-long-secret-value"]).stream(written.extend)(b"begun\na-long")
    assert written == b"begun\n"


@given(st.lists(st.text("ab", max_size=9)), st.text("ab", min_size=8, max_size=9))
def test_a_secret_is_found_in_a_file_however_it_is_cut(chunks, secret):
    finder = SecretFinder({"KEY": secret})
    for chunk in chunks:
        finder.update(chunk.encode())
    assert finder.found == ("KEY" if secret in "".join(chunks) else None)


@given(st.binary(max_size=80), st.sampled_from([4, 64, 76]), st.sampled_from(["\n", "\r\n"]), st.integers(1, 99))
def test_wrapped_base64_is_masked_however_it_is_cut(before, width, line_end, step):
    secret = "".join(f"{n:03}" for n in range(31))
    encoded = base64.b64encode(before + secret.encode()).decode()
    text = "".join(encoded[at : at + width] + line_end for at in range(0, len(encoded), width)).encode()
    written = bytearray()
    sink = Masker([secret]).stream(written.extend)
    for at in range(0, len(text) + step, step):
        sink(text[at : at + step])
    assert len(b"".join(written.split())) <= len(before) * 4 // 3 + 8


def zipped(content):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("damaged.gz", b"\x1f\x8b\x08 is how gzip starts")
        archive.writestr("member", content)
    return packed.getvalue()


def tarred(content):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz", preset=0) as archive:
        member = tarfile.TarInfo("content")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@given(
    packers=st.lists(st.sampled_from([zipped, tarred, gzip.compress]), max_size=3),
    case=st.sampled_from(
        [
            ("key=s3cret-value", "KEY"),
            ("index=https://me:password@x.invalid", URL_CREDENTIALS),
            ("p@ss-w0rd", URL_CREDENTIALS),
            (base64.b64encode(b"me:password").decode(), URL_CREDENTIALS),
            ("Enter your password", None),
        ]
    ),
)
def test_secrets_and_credentials_are_found_inside_archives(tmp_path_factory, packers, case):
    content = case[0].encode() * 20
    for pack in packers:
        content = pack(content)
    (path := tmp_path_factory.mktemp("archives") / "file").write_bytes(content)
    finder = SecretFinder({"KEY": "s3cret-value"}, urls=["https://me:password@x.invalid", "a:p%40ss-w0rd@b"])
    finder.search(path)
    assert finder.found == case[1]


def test_an_archive_that_is_nested_too_deep_is_not_called_clean(tmp_path):
    content = b""
    for _ in range(10):
        content = gzip.compress(content)
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(LimitError):
        SecretFinder({"KEY": "s3cret-value"}).search(tmp_path / "file")
