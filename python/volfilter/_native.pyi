from collections.abc import Callable

from ._arrays import Reader, Writer

VERSION: str

class Failure(Exception):
    args: tuple[str, str, int | None, str | None]

class Options:
    def __new__(cls, words: list[str]) -> Options: ...
    @property
    def memory(self) -> int | None: ...
    @property
    def channels(self) -> list[int] | None: ...

class Runner:
    def __new__(cls, options: Options) -> Runner: ...
    def run(
        self,
        filter: tuple[str, str | None, str | None],
        ends: tuple[Reader | str, dict[str | None, Reader | str], tuple[Writer, str | None] | str],
        also_read: list[str],
        options: Options,
        progress: Callable[[int, int], object] | None,
        /,
    ) -> tuple[list[str], str]: ...
    def stats(
        self, input: Reader | str, further: dict[str | None, Reader | str], options: Options, /
    ) -> tuple[list[str], list[str]]: ...
    def info(self, path: str, options: Options, /) -> str: ...

def devices() -> str: ...
def job_flags() -> list[str]: ...
def command(words: list[str]) -> int: ...
