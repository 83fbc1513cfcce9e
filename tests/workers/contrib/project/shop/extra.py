from shop.api import task


@task
def elsewhere():
    return "extra"
