# R's kernel: IRkernel, with a sandbox's variables and its own randomness, and an error for an interrupt.
local({
  set_env <- function(values) {
    for (name in names(values)) {
      value <- values[[name]]
      if (is.null(value) || is.na(value)) Sys.unsetenv(name) else do.call(Sys.setenv, values[name])
    }
  }

  reseed <- function() {
    source <- file("/dev/urandom", "rb", raw = TRUE)
    on.exit(close(source))
    set.seed(readBin(source, "integer"))
  }

  kernel <- IRkernel:::Kernel$new(connection_file = commandArgs(trailingOnly = TRUE)[[1]])
  executor <- kernel$executor
  replace_method <- function(name, method) assign(name, method, envir = as.environment(executor))

  # A message has several parts, and half of one would spoil the next.
  send <- executor$send_response
  executor$send_response <- function(...) suspendInterrupts(send(...))

  execute <- executor$execute
  replace_method("execute", function(request) {
    setting <- request$metadata$hutch
    if (setting$reseed) reseed()
    set_env(setting$changes)
    before <- lapply(setNames(nm = names(setting$env)), Sys.getenv, unset = NA)
    on.exit(set_env(before))
    set_env(setting$env)
    interrupted <- tryCatch({
      execute(request)
      executor$interrupted
    }, interrupt = function(condition) TRUE)
    if (interrupted) {
      send("error", request, "iopub", list(ename = "Interrupted", evalue = "the code was interrupted", traceback = list()))
    }
  })
  # What an expression prints is held until its end, and an interrupt would lose it.
  replace_method("evaluate", function(...) {
    withCallingHandlers(evaluate::evaluate(...), interrupt = function(condition) evaluate::flush_console())
  })
  replace_method("readline", function(prompt = "") stop("code has no standard input"))
  replace_method("page", function(bundle) IRdisplay::publish_mimebundle(bundle$data))

  # An interrupt that comes just after the code's end would end R.
  withCallingHandlers(kernel$run(), interrupt = function(condition) tryInvokeRestart("resume"))
}, envir = new.env(parent = asNamespace("stats")))
