import pytest

from vllm_fleet.clients.kube.errors import KubeError, error_for
from vllm_fleet.controllers.api_errors import refusal


@pytest.mark.parametrize(
    "message",
    [
        'admission webhook "rules.example.com" denied the request: no owner label',
        'Internal error occurred: failed calling webhook "rules.example.com": connection refused',
    ],
)
def test_a_write_that_an_admission_webhook_stops_is_refused(message):
    finding = refusal("Service", "chat", error_for(500, message))

    assert finding.code == "ServiceRefused"
    assert message in finding.message


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (409, 'Operation cannot be fulfilled on services "webhook-chat": the object has been modified'),
        (0, "no answer to PATCH /api/v1/namespaces/webhooks/services/chat"),
    ],
)
def test_an_error_that_merely_has_the_word_is_tried_again(status, message):
    with pytest.raises(KubeError):
        refusal("Service", "chat", error_for(status, message))
