#include "coordinator/http/page_routes.h"

#include <string_view>
#include <utility>

#include "base/cache_counters.h"
#include "base/json.h"

namespace amoeba {
namespace {

struct File {
  std::string_view path;
  std::string_view text;
};

constexpr File kFiles[] = {
#include "absl/strings/str_cat.h"
#include "coordinator/http/page_files.inc"
};

// Should the model's text ever become markup, it could still run or fetch
// nothing.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

HttpResponse Serve(const File& file) {
  const std::string_view kind = file.path.substr(file.path.rfind('.') + 1);
  return {.body = std::string(file.text),
          .content_type =
              kind == "svg"
                  ? "image/svg+xml"
                  : absl::StrCat("text/", kind == "js" ? "javascript" : kind,
                                 "; charset=utf-8"),
          .headers = {{"Content-Security-Policy", kContentPolicy},
                      {"X-Content-Type-Options", "nosniff"},
                      {"Referrer-Policy", "no-referrer"},
                      {"Cache-Control", "no-cache"}}};
}

OrderedJson Describe(const WorkerStatus& worker) {
  OrderedJson cache;
#define AMOEBA_COUNT(name) cache[#name] = worker.cache.name;
#define AMOEBA_TIME(name)   \
  cache[#name "_seconds"] = \
      static_cast<double>(worker.cache.name##_micros) / 1e6;
  AMOEBA_CACHE_COUNTERS(AMOEBA_COUNT, AMOEBA_TIME)
#undef AMOEBA_COUNT
#undef AMOEBA_TIME
  return {{"pid", worker.hello.pid},
          {"host", worker.hello.host},
          {"device", worker.hello.device},
          {"state", StateName(worker.state)},
          {"rank", worker.rank},
          {"experts", worker.experts},
          {"sequences", worker.sequences},
          {"kv_pages", worker.loaded.kv_pages},
          {"kv_pages_used", worker.kv_pages_used},
          {"cache", std::move(cache)},
          {"expert_places", worker.expert_places}};
}

std::string StatusJson(const ServerStatus& status,
                       const std::string& model_name) {
  OrderedJson json = {{"model", model_name},
                      {"state", StateName(status.state)},
                      {"detail", status.detail},
                      {"loaded_fraction", status.loaded_fraction},
                      {"running_sequences", status.running_sequences},
                      {"queued_sequences", status.queued_sequences},
                      {"generated_tokens", status.counts.generated_tokens},
                      {"experts_per_layer", status.experts_per_layer},
                      {"workers", OrderedJson::array()}};
  for (const WorkerStatus& worker : status.workers)
    json["workers"].push_back(Describe(worker));
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace

std::vector<Route> PageRoutes(const Engine& engine,
                              const std::string& model_name) {
  std::vector<Route> routes = {
      {"GET", "/status", Route::Kind::kPlain,
       [&engine, model_name](const HttpRequest&, std::string_view) {
         return HttpResponse{.body = StatusJson(engine.status(), model_name)};
       }}};
  for (const File& file : kFiles) {
    routes.push_back({"GET", file.path == "/index.html" ? "/" : file.path,
                      Route::Kind::kPage,
                      [&file](const HttpRequest&, std::string_view) {
                        return Serve(file);
                      }});
  }
  return routes;
}

}  // namespace amoeba
