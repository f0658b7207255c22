"""A real Apache Kafka broker, in KRaft mode."""

import contextlib
import secrets
import subprocess

from tests.stack.certificates import write_certificates
from tests.stack.install import java, kafka_classpath
from tests.stack.server import LOOPBACK, Server, free_port, wait_until

SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")


class Kafka(Server):
    """`address` is plaintext. With `secure` there are also TLS, SASL over TLS, and SASL in the clear."""

    def __init__(self, secure=False, properties=None):
        jvm = [java(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", kafka_classpath()]
        super().__init__("kafka")
        protocols = ["PLAINTEXT", "CONTROLLER"] + (["SSL", "SASL_SSL", "SASL_PLAINTEXT"] if secure else [])
        addresses = {protocol: f"{LOOPBACK}:{free_port()}" for protocol in protocols}
        self.address = addresses["PLAINTEXT"]
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(f"{protocol}://{address}" for protocol, address in addresses.items()),
            "listener.security.protocol.map": ",".join(
                f"{name}:{'PLAINTEXT' if name == 'CONTROLLER' else name}" for name in protocols
            ),
            "log.dirs": self.folder / "data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "auto.create.topics.enable": "false",
        }
        users = []
        if secure:
            self.ssl_address, self.sasl_ssl_address, self.sasl_address = (addresses[name] for name in protocols[2:])
            self.username, self.password = "stowage", secrets.token_hex(12)
            settings |= self._security_settings()
            users = [f"--add-scram={name}=[name={self.username},password={self.password}]" for name in SCRAM]
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in (settings | (properties or {})).items()))
        formatter = [*jvm, "kafka.tools.StorageTool", "format", "-t", "c3Rvd2FnZS10ZXN0LWlkMQ", "-c", config, *users]
        if (formatted := subprocess.run(formatter, capture_output=True, text=True)).returncode:
            raise RuntimeError(f"Kafka's storage could not be formatted:\n{formatted.stderr[-3000:]}")
        self.command = [*jvm, "kafka.Kafka", config]

    def _security_settings(self):
        self.ca_file, certificate, key = write_certificates(self.folder)
        keystore = self.folder / "keystore.pem"
        keystore.write_text(key.read_text() + certificate.read_text())
        settings = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "sasl.enabled.mechanisms": ",".join(("PLAIN", *SCRAM)),
        }
        modules = dict.fromkeys(SCRAM, "scram.ScramLoginModule required;")
        modules["PLAIN"] = f'plain.PlainLoginModule required user_{self.username}="{self.password}";'
        for listener in ("sasl_ssl", "sasl_plaintext"):
            for mechanism, module in modules.items():
                name = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
                settings[name] = f"org.apache.kafka.common.security.{module}"
        return settings

    def ready(self):
        return "Kafka Server started" in self.log_text(since_start=True)

    def admin(self):
        """kafka-python's admin client, as a context manager."""
        from kafka import KafkaAdminClient

        return contextlib.closing(KafkaAdminClient(bootstrap_servers=self.address))

    def wipe(self):
        """Deletes every topic and group, and first expels members that were killed and have not yet timed out."""
        from kafka.admin import MemberToRemove

        with self.admin() as admin:

            def topics():
                return [topic for topic in admin.list_topics() if not topic.startswith("__")]

            def groups_are_gone():
                groups = [group["group_id"] for group in admin.list_groups()]
                for group in groups:
                    if members := admin.describe_groups([group])[group]["members"]:
                        admin.remove_group_members(group, [MemberToRemove(each["member_id"]) for each in members])
                    admin.delete_groups([group])
                return not groups

            wait_until(groups_are_gone, "the consumer groups to be deleted")
            if names := topics():
                admin.delete_topics(names)
                wait_until(lambda: not topics(), "the topics to be deleted")
