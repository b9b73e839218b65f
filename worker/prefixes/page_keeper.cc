#include "worker/prefixes/page_keeper.h"

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "glog/logging.h"

namespace amoeba {

absl::Status PageKeeper::Keep(std::span<const NamedPage> pages,
                              absl::FunctionRef<void()> on_progress) {
  for (const auto& [name, page] : pages) {
    if (folder_->Touch(name) || page == NamedPage::kNoPage) continue;
    stream_.Download(Page(page), buffer_);
    ABSL_RETURN_IF_ERROR(stream_.Synchronize());
    const absl::Status written = folder_->Write(name, buffer_);
    LOG_IF(WARNING, !written.ok() && !failing_)
        << "prefixes are not being saved: " << written.message();
    failing_ = !written.ok();
    on_progress();
  }
  return absl::OkStatus();
}

absl::Status PageKeeper::Load(std::span<const NamedPage> pages,
                              absl::FunctionRef<absl::Status()> on_progress,
                              StepResult& result) {
  const absl::Time start = absl::Now();
  absl::Status damage;
  for (int32_t i = 0; i < std::ssize(pages); ++i) {
    const absl::Status read = folder_->Read(pages[i].name, buffer_);
    if (read.ok()) {
      stream_.Upload(buffer_, Page(pages[i].page));
      ABSL_RETURN_IF_ERROR(stream_.Synchronize());
    } else {
      result.failed_loads.push_back(i);
      if (!absl::IsNotFound(read)) damage.Update(read);
    }
    ABSL_RETURN_IF_ERROR(on_progress());
  }
  LOG_IF(WARNING, !damage.ok())
      << "a saved prefix is computed again: " << damage.message();
  result.load_micros = absl::ToInt64Microseconds(absl::Now() - start);
  return absl::OkStatus();
}

}  // namespace amoeba
