#!/bin/sh
# Usage: load MODULE [PARAMETER...]
#
# Loads a kernel module and its dependencies. A guest cannot use modprobe, which needs the module index of an
# installed kernel.
set -e
module=$1
shift
[ ! -e "/sys/module/$module/initstate" ] || exit 0
needs=$(cat "/modules/$module.needs")
for need in $needs; do load "$need"; done
insmod "/modules/$module.ko" "$@"
