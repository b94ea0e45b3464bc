from etude.envs.repo.functions import blanks

MODULE = '''import functools

class Cart:
    @functools.cache
    def total(
        self,
    ):
        """All of it."""
        # add them up
        return sum(self.prices)

    def later(self):
        raise NotImplementedError

def short(): return 1

async def fetch(url):
    @functools.cache
    def inner():
        return url
    return inner()
'''


def test_the_body_goes_and_the_signature_and_docstring_stay():
    total, fetch = blanks("a.py", MODULE)
    assert (total.name, total.documented, fetch.name, fetch.documented) == ("Cart.total", True, "fetch", False)
    body = "# add them up\n        return sum(self.prices)"
    assert total.blanked == MODULE.replace(body, 'raise NotImplementedError("Cart.total")')
    assert fetch.blanked.endswith('async def fetch(url):\n    raise NotImplementedError("fetch")\n')


def test_windows_files_and_broken_ones():
    assert len(blanks("a.py", "\ufeff" + MODULE.replace("\n", "\r\n"))) == 2
    for unusable in ("def (", MODULE.replace("\n", "\r"), "x = " + "-" * 100_000 + "1"):
        assert blanks("a.py", unusable) == []
