"""A private CA, and a certificate from it for this machine."""

import ssl

import trustme


class Certificates:
    def __init__(self, folder, **options):
        folder.mkdir(exist_ok=True)
        self.ca, self.cert, self.key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
        authority = trustme.CA()
        issued = authority.issue_cert(*options.pop("names", ["localhost", "127.0.0.1"]), **options)
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)

    def trust(self):
        return ssl.create_default_context(cafile=self.ca)
