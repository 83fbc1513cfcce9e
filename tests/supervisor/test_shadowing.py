import sys

import pytest

pytestmark = pytest.mark.fresh_python

APP = 'Queue("jobs", int).consumer()(lambda number: None)'


@pytest.mark.parametrize(
    ("module", "arguments"),
    [("site", ["--burst"]), ("site", ["status"]), ("time", ["--queues=jobs"]), ("os.tasks", [])],
)
def test_an_app_with_the_name_of_one_of_pythons_modules_is_told_so(fleet, module, arguments):
    file = fleet.directory.joinpath(*module.split("."))
    file.parent.mkdir(exist_ok=True)
    fleet.write_app(APP, name=str(file))

    ended = fleet.run(*arguments, app=module)

    assert ended.returncode == 2
    assert f"{file}.py cannot be imported, since Python's own module" in ended.stderr


@pytest.mark.parametrize(
    ("name", "app"),
    [(name, name) for name in ("email", "queue", "typing", "resource")] + [("signal", "shop")],
)
def test_a_module_named_like_one_that_the_supervisor_imports_is_refused_unrun(fleet, name, app):
    fleet.write_app(APP, name="shop")
    file = fleet.directory / f"{name}.py"
    file.write_text("raise SystemExit(7)")

    ended = fleet.run("--burst", app=app)

    assert ended.returncode == 2
    assert f"{file} cannot be imported, since Python's own module" in ended.stderr
    assert "Traceback" not in ended.stderr


def test_an_app_with_the_name_of_a_loaded_library_is_told_so(fleet):
    fleet.write_app(APP, name="psutil")
    program = "from supervisor import Supervisor; Supervisor(app='psutil').start()"

    replica = fleet.launch([sys.executable, "-P", "-c", program])

    assert replica.wait() == 1
    assert "psutil.py cannot be imported, since /" in replica.log


def test_an_app_that_takes_the_name_of_an_unused_module_runs(fleet):
    fleet.write_app(APP, name="mailbox")

    assert fleet.run("--burst").returncode == 0
