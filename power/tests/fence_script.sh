#!/bin/sh
# A fence agent that records its input, and then does what the file `behaviour` says.
[ $# = 0 ] || exit 1
action=$(tee -a input | sed -n 's/^action=//p')
[ "$action" != metadata ] || exec cat metadata
# shellcheck source=/dev/null
. ./behaviour
