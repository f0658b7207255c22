"""Installs the servers, and prints the folder of their binaries."""

import sys

from tests.stack.install import Unavailable, binary, kafka_classpath

try:
    kafka_classpath()
    print(binary("etcd").parent)
except Unavailable as error:
    sys.exit(str(error))
