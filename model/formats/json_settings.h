#ifndef AMOEBA_MODEL_FORMATS_JSON_SETTINGS_H_
#define AMOEBA_MODEL_FORMATS_JSON_SETTINGS_H_

#include <filesystem>
#include <string>

#include "base/json.h"
#include "model/formats/settings.h"

namespace amoeba {

// The settings in `json`, which came from `path` and must outlive them. They
// are read under `section` first, if it has that.
Settings SettingsOf(const Json& json, const std::filesystem::path& path,
                    const std::string& section = "");

}  // namespace amoeba

#endif  // AMOEBA_MODEL_FORMATS_JSON_SETTINGS_H_
