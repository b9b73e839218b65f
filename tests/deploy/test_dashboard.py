"""A real Prometheus scrapes a real server, and has data for every query of the dashboard."""

import json
import math
import re
import time
from urllib.parse import urlencode

from tests.support.chart import CHART, of_kind, render
from tests.support.network import free_ports, running
from tests.support.paths import environment
from tests.support.server import serve, wait_until
from tests.support.web import call, is_up


def test_every_query_has_data_and_the_labels_of_its_legend(tiny_moe, tmp_path):
    dashboard = json.loads((CHART / "dashboard.json").read_text())
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    [scaler] = of_kind(render(autoscaling={"enabled": True}), "HorizontalPodAutoscaler")
    targets.append({"expr": scaler["spec"]["metrics"][0]["pods"]["metric"]["name"]})
    listing = dashboard["templating"]["list"][-1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", listing).groups()
    targets.append({"expr": metric, "legendFormat": "{{" + label + "}}"})
    [port] = free_ports(1)
    url = f"http://127.0.0.1:{port}"

    def series(target):
        query = target["expr"].replace("$job", "demo").replace("$__rate_interval", "5m")
        status, reply = call(url, "/api/v1/query?" + urlencode({"query": query}))
        assert status == 200, reply
        return [each for each in reply["data"]["result"] if math.isfinite(float(each["value"][1]))]

    with serve(tiny_moe, "--workers", 1, "--expert-slots", 2, api_key="sesame") as server:
        job = {
            "job_name": "demo",
            "scrape_interval": "500ms",
            "authorization": {"credentials": "sesame"},
            "static_configs": [{"targets": [server.url.removeprefix("http://")]}],
        }
        (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
        prometheus = environment("deploy") / "bin" / "prometheus"
        with running(prometheus, f"--web.listen-address=127.0.0.1:{port}", cwd=tmp_path):
            wait_until(lambda: is_up(url, "/-/ready"))

            def has_steps():
                server.generate(["Hi"], max_new_tokens=4, ignore_eos=True)
                time.sleep(0.3)
                return series({"expr": "changes(amoeba_steps_total[5m]) > 3"})

            wait_until(has_steps)
            for target in targets:
                found = series(target)
                assert found, target["expr"]
                named = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
                assert set(named) <= found[0]["metric"].keys()
