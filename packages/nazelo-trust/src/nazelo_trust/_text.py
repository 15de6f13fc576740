"""Text from users and workloads, made safe to print."""


def plain(text: str) -> str:
    """`text` on one line, with whatever a terminal would act on, or hide, written as an escape."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
