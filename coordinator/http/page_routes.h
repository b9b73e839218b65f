#ifndef AMOEBA_COORDINATOR_HTTP_PAGE_ROUTES_H_
#define AMOEBA_COORDINATOR_HTTP_PAGE_ROUTES_H_

#include <string>
#include <vector>

#include "coordinator/http/router.h"
#include "coordinator/serving/engine.h"

namespace amoeba {

// The web page in page/, and /status, which it shows. `engine` outlives them.
std::vector<Route> PageRoutes(const Engine& engine,
                              const std::string& model_name);

}  // namespace amoeba

#endif  // AMOEBA_COORDINATOR_HTTP_PAGE_ROUTES_H_
