name: hbuild
description: Installs hbuild, and keeps its cache in GitHub's. See docs/ci.md.

inputs:
  step:
    description: "`install` before the build. `save` after it trims and saves the cache, and takes no other input."
    default: install
  version:
    description: The release to install. By default, the one that this action belongs to.
    default: ""
  sha256:
    description: The archive's checksum. By default, the one that is published beside it.
    default: ""
  url:
    description: A folder that holds the archive and its checksum, in place of this repository's release.
    default: ""
  cache:
    description: Whether to restore a folder cache, and name it in HBUILD_REMOTE.
    default: "true"
  cache-key:
    description: Jobs with the same key share a cache. Give each job of a matrix its own.
    default: ${{ github.job }}
  cache-size:
    description: The size that the cache is trimmed to before it is saved.
    default: 3G

runs:
  using: composite
  steps:
    - if: inputs.step != 'save'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
      env:
        # The first is empty for `uses: ./`.
        ACTION_REPOSITORY: ${{ github.action_repository || github.repository }}
        INPUT_STEP: ${{ inputs.step }}
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_SHA256: ${{ inputs.sha256 }}
        INPUT_URL: ${{ inputs.url }}
        INPUT_CACHE: ${{ inputs.cache }}
    - if: inputs.step != 'save' && inputs.cache == 'true'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" configure'
      env:
        INPUT_CACHE_KEY: ${{ inputs.cache-key }}
        INPUT_CACHE_SIZE: ${{ inputs.cache-size }}
    # GitHub never replaces an entry, so each run saves its own and restores the latest.
    - if: inputs.step != 'save' && inputs.cache == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ env.HBUILD_ACTION_FOLDER }}
        key: ${{ env.HBUILD_ACTION_KEY }}${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ env.HBUILD_ACTION_KEY }}

    # A composite action cannot run a script when the job ends, so saving is a step of the job.
    - if: inputs.step == 'save'
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action" trim'
    - if: inputs.step == 'save'
      uses: actions/cache/save@v4
      with:
        path: ${{ env.HBUILD_ACTION_FOLDER }}
        key: ${{ env.HBUILD_ACTION_KEY }}${{ github.run_id }}-${{ github.run_attempt }}
