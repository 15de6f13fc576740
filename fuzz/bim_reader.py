"""Any text is refused with a clear error, or is a BIM that can be signed, checked, compared and added to.

python fuzz/bim_reader.py -max_total_time=60 CORPUS_FOLDER tests/pimatika_tests/golden
"""

import sys

import atheris

with atheris.instrument_imports(include=["pimatika", "ruamel"]):
    from pimatika import BimError, Draft, Target, check, diff, read_unverified
    from pimatika._edit import Editor
    from pimatika._reader import read


def try_text(raw: bytes) -> None:
    try:
        bim, _, text, root = read(raw)
    except BimError as error:
        assert f"{error} {error.hint}".isprintable()
        return
    assert all(warning.isprintable() for warning in check(bim, now=0))
    assert diff(bim, bim) == ((), ())

    editor = Editor(text, root)
    editor.put(root, {"signature": {"v": 1}})
    assert read_unverified(editor.result().encode()).id == bim.id

    draft = Draft(raw)
    draft.add_request(Target("https", "api.example.com", 443, "/v1/"), "PUT", 1 << 20)
    draft.add_connection(Target("tcp", "new.test", 22))
    draft.add_executable("/usr/bin/new")
    draft.add_read_only("/opt/new")
    assert {each.name for each in bim.contracts} <= {each.name for each in read_unverified(draft.render()).contracts}


if __name__ == "__main__":
    atheris.Setup(sys.argv, try_text)
    atheris.Fuzz()
