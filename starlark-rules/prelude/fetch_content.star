"""Serves what a CMake project downloads while it is configured, from the pins in the lock.

CMake's own FetchContent still runs, with the project's patch commands and hashes. Only the address in each
declaration is replaced. CPM is built on FetchContent, and so is served too.
"""

load("shell.star", "HELPERS", "REFUSAL", "shell_words")

# Each download is there under the hash of its URLs and of what is asked of them. `files` has those of
# `file(DOWNLOAD)`, each at its own path.
_DOWNLOADS = "/build/downloads"

# Has a line for each download that the project has asked for: its name, its URLs and what is asked.
WISHES = "/tmp/hbuild-downloads"

_MODULE = HELPERS + "/FetchContent.cmake"
_SERVE = HELPERS + "/serve-download"
_PREFIXES = ["/usr", "/usr/local", "/opt/*"]

# `serve-download NAME URLS ASKED PINNED [FOLDER]` is the download command, which runs only if the content is needed.
_SERVE_SCRIPT = r"""
printf '%s\t%s\t%s\n' "$1" "$2" "$3" >>"$wishes"
[ -e "$4" ] || {
    echo "hbuild.lock has no pin for $1, which the project downloads from $2: run \`hbuild lock --configure $label\`" | tee "$refusal" >&2
    exit 1
}
mkdir -p "$5" && cp -RP "$4/." "$5"
"""

# Calls the real function. That asks for its caller's policies, which only the function's own body can pass on.
_CALL = """hbuild_redirect()
  foreach(hbuild_policy CMP0097 CMP0135 CMP0150 CMP0168 CMP0169 CMP0170)
    if(POLICY ${hbuild_policy})
      cmake_policy(GET ${hbuild_policy} hbuild_theirs PARENT_SCOPE)
      cmake_policy(GET ${hbuild_policy} hbuild_ours)
      if(NOT hbuild_theirs STREQUAL hbuild_ours)
        string(REGEX MATCH "^..." hbuild_theirs "${hbuild_theirs}OLD")
        string(APPEND hbuild_policies "cmake_policy(SET ${hbuild_policy} ${hbuild_theirs})\\n")
      endif()
    endif()
  endforeach()
  cmake_policy(PUSH)
  cmake_language(EVAL CODE "${hbuild_policies}_${CMAKE_CURRENT_FUNCTION}(${hbuild_code})")
  cmake_policy(POP)"""

# Arguments are passed on as code, since a list would lose the empty ones and split those with a `;`.
_MODULE_TEXT = r"""
if(CMAKE_VERSION VERSION_LESS 3.18)
  include("${CMAKE_CURRENT_LIST_DIR}/.FetchContent.cmake-wrapped")
  return()
endif()
include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/.FetchContent.cmake-wrapped")

# Sets hbuild_code to the arguments of the calling function, with the download's address replaced.
macro(hbuild_redirect)
  set(hbuild_code "")
  set(hbuild_policies "")
  set(hbuild_keyword "")
  set(hbuild_is_value FALSE)
  foreach(hbuild_name GIT_REPOSITORY GIT_TAG GIT_SUBMODULES URL URL_HASH URL_MD5 DOWNLOAD_COMMAND DOWNLOAD_NAME DOWNLOAD_NO_EXTRACT)
    set(hbuild_${hbuild_name} "")
  endforeach()
  set(hbuild_count ARGC)
  math(EXPR hbuild_last "${${hbuild_count}} - 1")
  foreach(hbuild_at RANGE ${hbuild_last})
    set(hbuild_word "${ARGV${hbuild_at}}")
    if(hbuild_at EQUAL 0)
      set(hbuild_content "${hbuild_word}")
    elseif(NOT hbuild_is_value AND hbuild_word MATCHES "^[A-Z][A-Z0-9_]+$")
      set(hbuild_keyword "${hbuild_word}")
      string(REGEX MATCH "^(GIT_TAG|DOWNLOAD_NO_EXTRACT)$" hbuild_is_value "${hbuild_word}")
      if(hbuild_word MATCHES "^(GIT_REPOSITORY|URL)$")
        string(APPEND hbuild_code " <hbuild-address>")
      endif()
    elseif(NOT hbuild_keyword STREQUAL "")
      set(hbuild_is_value FALSE)
      string(APPEND hbuild_${hbuild_keyword} " ${hbuild_word}")
    endif()
    if(NOT hbuild_keyword MATCHES "^(GIT_REPOSITORY|URL)$")
      string(APPEND hbuild_code " [=====[${hbuild_word}]=====]")
    endif()
    string(APPEND hbuild_unchanged " [=====[${hbuild_word}]=====]")
  endforeach()
  hbuild_address()
  if(hbuild_address STREQUAL "")
    set(hbuild_code "${hbuild_unchanged}")
  else()
    string(REPLACE "<hbuild-address>" "${hbuild_address}" hbuild_code "${hbuild_code}")
  endif()
  # A command leaves no downloaded file, so an option of the same form takes the place of the one that needs it.
  if(hbuild_address MATCHES "^DOWNLOAD_COMMAND")
    string(REPLACE "[DOWNLOAD_NO_EXTRACT]" "[DOWNLOAD_NO_PROGRESS]" hbuild_code "${hbuild_code}")
  endif()
  unset(hbuild_unchanged)
endmacro()

# Sets hbuild_address to the arguments that replace GIT_REPOSITORY or URL, unless nothing is downloaded.
function(hbuild_address)
  set(hbuild_address "" PARENT_SCOPE)
  string(REPLACE ";" " " urls "${hbuild_GIT_REPOSITORY}${hbuild_URL}")
  string(STRIP "${urls}" urls)
  string(REGEX REPLACE "^file://" "" path "${urls}")
  if(urls STREQUAL "" OR NOT hbuild_DOWNLOAD_COMMAND STREQUAL "" OR EXISTS "${path}" OR NOT urls MATCHES "^/|:")
    return()
  endif()
  if(hbuild_GIT_REPOSITORY STREQUAL "")
    set(asked "url${hbuild_URL_HASH}${hbuild_URL_MD5}")
  elseif(hbuild_GIT_SUBMODULES STREQUAL " ")
    set(asked "git-alone${hbuild_GIT_TAG}")
  else()
    set(asked "git${hbuild_GIT_TAG}")
  endif()
  string(SHA256 key "${urls}\t${asked}")
  set(pinned "@DOWNLOADS@/${key}")
  if(IS_DIRECTORY "${pinned}" OR NOT EXISTS "${pinned}")
    set(words "[=====[${hbuild_content}]=====] [=====[${urls}]=====] [=====[${asked}]=====]")
    set(hbuild_address "DOWNLOAD_COMMAND /bin/sh @SERVE@ ${words} ${pinned} <SOURCE_DIR>" PARENT_SCOPE)
    return()
  endif()

  # CMake goes by the file's name, which it would have taken from the URL.
  string(REGEX REPLACE "[ ?#].*" "" name "${urls}")
  get_filename_component(name "${name}" NAME)
  string(STRIP "${hbuild_DOWNLOAD_NO_EXTRACT}" is_kept_whole)
  if(NOT hbuild_DOWNLOAD_NAME STREQUAL "")
    string(STRIP "${hbuild_DOWNLOAD_NAME}" name)
  elseif(NOT is_kept_whole AND NOT name MATCHES "\\.(7z|tar|tar\\.(bz2|gz|xz)|tbz2|tgz|txz|zip)$")
    set(name archive.tar)
  endif()
  file(MAKE_DIRECTORY "/tmp/hbuild-${key}")
  file(CREATE_LINK "${pinned}" "/tmp/hbuild-${key}/${name}" SYMBOLIC)
  file(APPEND "@WISHES@" "${hbuild_content}\t${urls}\t${asked}\n")
  set(hbuild_address "URL [=====[/tmp/hbuild-${key}/${name}]=====]" PARENT_SCOPE)
endfunction()

function(FetchContent_Declare)
  @CALL@
endfunction()

function(FetchContent_Populate)
  @CALL@
  string(TOLOWER "${hbuild_content}" hbuild_content)
  foreach(hbuild_name SOURCE_DIR BINARY_DIR POPULATED)
    if(DEFINED ${hbuild_content}_${hbuild_name})
      set(${hbuild_content}_${hbuild_name} "${${hbuild_content}_${hbuild_name}}" PARENT_SCOPE)
    endif()
  endforeach()
endfunction()
""".replace("@CALL@", _CALL).replace("@DOWNLOADS@", _DOWNLOADS).replace("@SERVE@", _SERVE).replace("@WISHES@", WISHES)

# `file(DOWNLOAD)` cannot be redirected, but skips a file that is there with the expected hash. That is how
# most projects get CPM itself. The others look for it by its version.
PLACE_FILES = """\
[ ! -d {0}/files ] || cp -R {0}/files/. /
""".format(_DOWNLOADS)

# Adds those calls to the wishes, from the file /tmp/hbuild-trace of `--trace-expand`.
WISH_FOR_FILES = r"""
sed -nE '
    s/^[^ ]*\([0-9]+\): +[Ff][Ii][Ll][Ee]\(DOWNLOAD ([a-z]+:\/\/[^ ]+) (\/(build|tmp)\/[^ ]+) /\2\t\1\tfile /; T
    s/\tfile .*EXPECTED_(HASH|MD5) ([^ ]+).*/\tfile \2/p; t
    /\/CPM_[^\/\t]*\t/ s/\tfile .*/\tfile/p
' /tmp/hbuild-trace >>%s
""" % WISHES

def fetch_content(ctx: Context) -> struct:
    """The `inputs` and `wrappers` with which the target's actions get its pinned downloads."""
    settings = {"label": ctx.label, "refusal": REFUSAL, "wishes": WISHES}
    serve = "".join(["{}={}\n".format(name, shell_words([value])) for name, value in settings.items()]) + _SERVE_SCRIPT
    return struct(
        inputs = [
            (_DOWNLOADS, ctx.actions.cmake_downloads(ctx.attr.mirrors)),
            (_MODULE, ctx.actions.write(_MODULE_TEXT)),
            (_SERVE, ctx.actions.write(serve)),
        ],
        wrappers = {prefix + "/share/cmake*/Modules/FetchContent.cmake": _MODULE for prefix in _PREFIXES},
    )
