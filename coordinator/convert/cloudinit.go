package convert

import (
	"encoding/base64"
	"strings"
	"unicode/utf8"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// cloudInit converts a drive if it is a cloud-init seed, and reports whether it is one.
func (m *machine) cloudInit(d drive) bool {
	noCloud, configDrive := d.volume.get("cloudInitNoCloud"), d.volume.get("cloudInitConfigDrive")
	seed := noCloud.or(configDrive)
	if !seed.present() {
		return false
	}
	if m.spec.GetCloudInit() != nil {
		d.leaveOut("a VM has only one cloud-init seed")
		return true
	}
	if bus := d.disk.get("disk", "bus"); bus.peek() == "virtio" {
		bus.use()
	}
	m.spec.CloudInit = &droverv1.CloudInit{UserData: m.seedFile(seed, "userData", seed.get("secretRef").or(seed.get("userDataSecretRef")))}
	if noCloud.given() {
		m.spec.CloudInit.NetworkConfig = m.seedFile(seed, "networkData", seed.get("networkDataSecretRef"))
		return true
	}
	seed.note("%s becomes a NoCloud seed, which cloud-init reads and Ignition does not", seed.path)
	for _, key := range []string{"networkData", "networkDataBase64", "networkDataSecretRef"} {
		seed.get(key).leaveOut("it is in OpenStack's format, and a NoCloud seed needs cloud-init's")
	}
	return true
}

// seedFile returns one file of a seed, which is given as text, in base64 or in a Secret.
func (m *machine) seedFile(seed value, key string, reference value) string {
	if plain := seed.get(key); plain.given() {
		return plain.text()
	}
	if encoded := seed.get(key + "Base64"); encoded.given() {
		return decodeBase64(encoded)
	}
	name := reference.get("name").text()
	secret := m.find(m.source, name, "", "Secret")
	for _, key := range []string{strings.ToLower(key), key} {
		plain, encoded := secret.get("stringData", key), secret.get("data", key)
		if !plain.or(encoded).given() {
			continue
		}
		secret.get("type").use()
		reference.note("the %s of the Secret %s is written into the VM's manifest; keep that as safe as the Secret", key, name)
		if plain.given() {
			return plain.text()
		}
		return decodeBase64(encoded)
	}
	reference.leaveOut("no file has a Secret %s with the key %s; give it with -f too", name, strings.ToLower(key))
	return ""
}

// decodeBase64 never quotes its input in a message, as that may be a secret.
func decodeBase64(encoded value) string {
	data, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(encoded.text()), ""))
	if err != nil {
		encoded.fail("is not base64")
	} else if !utf8.Valid(data) {
		encoded.fail("is not text; if it is compressed, unpack it first")
	}
	return string(data)
}
