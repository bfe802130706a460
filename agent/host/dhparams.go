package host

import "github.com/drover-kvm/drover/pkg/pki"

// dhParamsFile spares QEMU from making Diffie-Hellman parameters for every incoming migration, which takes up to seconds.
const dhParamsFile = "dh-params.pem"

// ffdhe2048 is the public group of that name in RFC 7919.
const ffdhe2048 = `-----BEGIN DH PARAMETERS-----
MIIBCAKCAQEA//////////+t+FRYortKmq/cViAnPTzx2LnFg84tNpWp4TZBFGQz
+8yTnc4kmz75fS/jY2MMddj2gbICrsRhetPfHtXV/WVhJDP1H18GbtCFY2VVPe0a
87VXE15/V8k1mE8McODmi3fipona8+/och3xWKE2rec1MKzKT0g6eXq8CrGCsyT7
YdEIqUuyyOP7uWrat2DX9GgdT0Kj3jlN9K5W7edjcrsZCwenyO4KbXCeAvzhzffi
7MA0BM0oNC9hkXL+nOmFg/+OTxIy7vKBg8P+OxtMb61zO7X8vC7CIAXFjvGDfRaD
ssbzSibBsu/6iGtCOGEoXJf//////////wIBAg==
-----END DH PARAMETERS-----
`

// DHParams returns the path of QEMU's Diffie-Hellman parameters, and whether the file exists.
func (d TLSDir) DHParams() (path string, exists bool) {
	return d.path(dhParamsFile), d.has(dhParamsFile)
}

// provideDHParams writes the parameters into a directory that the agent has filled, unless it has some.
func (d TLSDir) provideDHParams() error {
	if !d.has(markerFile) || d.has(dhParamsFile) {
		return nil
	}
	return pki.WriteFile(d.path(dhParamsFile), []byte(ffdhe2048), 0o644)
}
