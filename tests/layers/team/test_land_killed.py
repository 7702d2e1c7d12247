"""A landing is killed beside the person's work. Nothing of theirs changes, and the next one finishes the job."""

import itertools
import shutil
import signal

import pytest
from landing_support import BRANCH, EXHAUSTIVE, Shop, exhaustive
from support import eventually, need

pytestmark = pytest.mark.slow

KILLED = -signal.SIGKILL
THE_PERSONS = ("staged.txt", "unstaged.txt", "added.txt", "untracked.txt", "ignored.log", "new/mine.txt")
CHANGE = """
echo coder > a.txt; rm gone.txt; mkdir gone.txt new; echo in > gone.txt/file; echo new > new/file
ln -s a.txt link; seq 2000 > slow.dat; echo last > z.txt; chmod +x b.txt"""
NOTE_THE_MOVE = 'case "$*" in *--ff-only*) echo $PPID > ~/amq; echo $$ > ~/git;; esac'
# Where Git is, as it updates the person's checkout, when it runs a filter or a hook. Each runs ~/stop once.
ONCE = "if [ -e ~/git ] && [ -e ~/stop ]; then mv ~/stop ~/stopped; . ~/stopped; fi"
MOMENTS = {
    "among the files": ("smudge", f"{ONCE}; cat"),
    "after the index": (".git/hooks/post-index-change", ONCE),
    "with ORIG_HEAD locked": (".git/hooks/reference-transaction", ONCE),
    "with the branch locked": (".git/hooks/reference-transaction", f"if grep -q heads/main; then {ONCE}; fi"),
    "after the branch": (".git/hooks/post-merge", ONCE),
}


class BusyShop(Shop):
    """coder has changed files in every way. The person has a commit of their own, and work of every kind."""

    def __init__(self, path):
        super().__init__(path)
        self.commit(CHANGE)
        self.before = self.commit("echo person > person.txt", cwd=".")
        self.merged_tree = self.git(f"merge-tree --write-tree main {BRANCH}")
        self.sh(f"""mkdir new; echo mine | tee {" ".join(THE_PERSONS)}
            git add staged.txt added.txt; echo more >> staged.txt""")
        self.work, self.status, self.head = self.persons_work(), self.short_status(), self.git(f"rev-parse {BRANCH}")

    def persons_work(self):
        return [self.text(name) for name in THE_PERSONS], self.git("ls-files --stage " + " ".join(THE_PERSONS))

    def short_status(self):
        return self.git("--no-optional-locks status --porcelain -uall")

    def stop_git(self, moment, code):
        """Returns the variables under which Git runs this code at that moment."""
        path, script = MOMENTS[moment]
        if path == "smudge":
            self.sh("echo 'slow.dat filter=slow' > .git/info/attributes; git config filter.slow.smudge ~/smudge")
            path = "../smudge"
        self.program(path, script)
        (self.home / "stop").write_text(code)
        return self.spy_on_git(NOTE_THE_MOVE)

    def assert_before_or_after(self):
        assert self.main == self.before or self.git("rev-parse main^{tree}") == self.merged_tree
        assert self.persons_work() == self.work and self.git(f"rev-parse {BRANCH}") == self.head

    def assert_that_another_try_finishes(self, *flags):
        self.assert_before_or_after()
        self.land(*flags)
        assert self.git("rev-parse main^{tree} main^").split() == [self.merged_tree, self.before]
        assert (self.persons_work(), self.short_status()) == (self.work, self.status)
        assert self.git("worktree list").count("\n") == 1 and not list(self.path.glob(".git/**/*.lock"))


@pytest.fixture
def shop(home):
    need("git")
    with BusyShop(home / "app") as shop:
        yield shop


def from_the_same_files(shop):
    """Counts from 1, and puts the project back before each further step."""
    saved = shop.home / "saved"
    shutil.copytree(shop.path, saved, symlinks=True)
    for step in itertools.count(1):
        yield step
        shutil.rmtree(shop.path)
        shutil.copytree(saved, shop.path, symlinks=True)
        shop.git("update-index -q --refresh")


def kill_at(shop, call, when="before"):
    return shop.spy_on_git(**{when: f"[ $n = {call} ] && kill -9 $PPID $$"})


@pytest.mark.parametrize(
    "moment",
    [
        name if name in ("among the files", "with the branch locked") else pytest.param(name, marks=EXHAUSTIVE)
        for name in MOMENTS
    ],
)
def test_amq_and_its_git_are_killed_in_the_persons_checkout(shop, moment):
    shop.run("land coder", env=shop.stop_git(moment, "kill -9 $(cat ~/amq ~/git)"), status=KILLED)
    if moment == "among the files":
        assert (shop.path / ".git/index.lock").exists() and shop.text("a.txt") == "coder\n"
        shop.sh("seq 2000 | head -c 4096 > slow.dat")  # As if the kill had come between two writes.
    shop.assert_that_another_try_finishes()


@pytest.mark.parametrize("signal_name", ["KILL", pytest.param("TERM", marks=EXHAUSTIVE)])
def test_if_only_git_is_killed_the_checkout_is_put_back_at_once(shop, signal_name):
    before = shop.state()
    env = shop.stop_git("among the files", f"kill -{signal_name} $(cat ~/git)")
    assert "was killed" in shop.land(env=env, status=1)["summary"]
    assert shop.state() == before and not (shop.path / ".git/index.lock").exists()


@exhaustive
def test_and_so_it_is_after_ctrl_c(shop):
    before = shop.state()
    shop.run("land coder", env=shop.stop_git("among the files", "kill -INT $(cat ~/amq ~/git)"), status=130)
    assert shop.state() == before and not (shop.path / ".git/index.lock").exists()


@exhaustive
def test_if_only_amq_is_killed_the_next_landing_waits_for_its_git(shop):
    env = shop.stop_git("among the files", "kill -9 $(cat ~/amq); sleep 3; ls .git/index.lock > ~/lock")
    shop.start("land coder", env=env).wait()
    shop.assert_that_another_try_finishes()
    assert eventually(lambda: shop.text("../lock")) == ".git/index.lock\n"


def test_what_the_person_writes_after_the_kill_is_kept(shop):
    shop.run("land coder", env=shop.stop_git("among the files", "kill -9 $(cat ~/amq ~/git)"), status=KILLED)
    shop.sh("echo later >> a.txt; echo later > z.txt")
    assert "changes to a.txt, z.txt." in shop.land(status=1)["summary"]
    assert (shop.text("a.txt"), shop.text("z.txt"), shop.text("gone.txt")) == ("coder\nlater\n", "later\n", "gone\n")
    shop.sh("git checkout -q a.txt; rm z.txt")
    shop.assert_that_another_try_finishes()


@exhaustive
def test_the_lock_of_a_commit_that_the_person_has_begun_since_is_not_taken_for_stale(shop):
    shop.run("land coder", env=shop.spy_on_git('case "$*" in *--ff-only*) kill -9 $PPID $$;; esac'), status=KILLED)
    editor = "touch ~/editing; until [ -e ~/go ]; do sleep 0.05; done; echo mine >"
    commit = shop.popen(["git", "commit", "-a"], env={"GIT_EDITOR": editor})
    eventually((shop.home / "editing").exists)
    assert shop.land(status=1)["error"]["code"] == "git_busy"
    (shop.home / "go").touch()
    shop.finish(commit)
    assert shop.land()["landed"] and shop.git("show main:unstaged.txt main:a.txt") == "mine\ncoder"


@pytest.mark.parametrize("words", ["worktree add", pytest.param("--ff-only", marks=EXHAUSTIVE)])
def test_amq_is_killed_after_a_step(shop, words):
    env = shop.spy_on_git(after=f'case "$*" in *"{words}"*) kill -9 $PPID;; esac')
    shop.run("land coder --squash", env=env, status=KILLED)
    assert shop.short_status() == shop.status
    shop.assert_that_another_try_finishes("--squash")


@exhaustive
@pytest.mark.parametrize(("flags", "when"), [(("--check", "true"), "before"), (("--squash",), "after")])
def test_amq_is_killed_at_each_call_of_git(shop, flags, when):
    for step in from_the_same_files(shop):
        if shop.run("land coder", *flags, env=kill_at(shop, step, when), status=None).status != KILLED:
            break
        assert shop.short_status() == shop.status
        shop.assert_that_another_try_finishes(*flags)
    assert step > 30


@exhaustive
def test_amq_is_killed_at_each_of_its_own_writes(shop):
    for step in from_the_same_files(shop):
        if shop.run("land coder", killed_at=step, status=None).status != KILLED:
            break
        shop.assert_that_another_try_finishes()
    assert step > 3


@exhaustive
@pytest.mark.parametrize("moment", ["among the files", "with the branch locked"])
def test_the_recovery_is_killed_at_each_call_of_git_too(shop, moment):
    shop.run("land coder", env=shop.stop_git(moment, "kill -9 $(cat ~/amq ~/git)"), status=KILLED)
    saved = shop.home / "saved"
    shutil.copytree(shop.path, saved, symlinks=True)
    for step in itertools.count(1):
        shop.run("land coder", env=kill_at(shop, step, "after"), status=KILLED)
        has_recovered = not (shop.path / ".git/amq-landing/move.json").exists()
        shop.assert_that_another_try_finishes()
        if has_recovered:
            break
        shutil.rmtree(shop.path)
        shutil.copytree(saved, shop.path, symlinks=True)
    assert step > 10
