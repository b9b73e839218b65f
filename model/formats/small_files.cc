#include "model/formats/small_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <system_error>

namespace amoeba {

namespace fs = std::filesystem;

bool MatchesAny(const std::string& file,
                std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) {
    return fnmatch(pattern, file.c_str(), 0) == 0;
  });
}

std::vector<std::string> SmallFilesIn(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::path part : {"", "additional_chat_templates"}) {
    std::error_code error;
    for (fs::directory_iterator entry(folder / part, error), end; entry != end;
         entry.increment(error)) {
      const std::string name = part / entry->path().filename();
      if (MatchesAny(name, kSettingsFiles) ||
          MatchesAny(name, kOlderVocabularyFiles)) {
        names.push_back(name);
      }
    }
  }
  return names;
}

}  // namespace amoeba
