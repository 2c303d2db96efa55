import pytest

from e2e.framework.migration import NEW_POOL, OLD_POOL


@pytest.fixture
def move(old_image, image):
    return {
        "images": [{"from": old_image.reference, "to": image.reference}],
        "pools": [{"from": OLD_POOL, "to": NEW_POOL}],
    }
