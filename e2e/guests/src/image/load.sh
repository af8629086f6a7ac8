#!/bin/sh
# load MODULE [PARAMETER...]: modprobe, without the index that only an installed kernel has.
set -e
module=$1
shift
[ ! -e "/sys/module/$module/initstate" ] || exit 0
needs=$(cat "/modules/$module.needs")
for need in $needs; do load "$need"; done
insmod "/modules/$module.ko" "$@"
