from shop.api import task

urlpatterns = []


@task
def beside_views():
    return "views"
