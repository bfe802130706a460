package vms

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/text"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

// userDataHeader matches the beginning of each kind of user data that cloud-init accepts, and of Ignition's JSON.
var userDataHeader = regexp.MustCompile(`(?i)\A\s*(#(!|cloud-|include|part-handler|ps1|# template:)|content-type:|mime-version:|from |\{)`)

// readCloudInit sets the cloud-init data from the files that the flags name.
func (a *app) readCloudInit(f *vmFlags) error {
	userData, errUser := a.readText(f.userData)
	netConfig, errNet := a.readText(f.netConfig)
	if err := errors.Join(errUser, errNet); err != nil {
		return err
	}
	if f.userData != "" && !userDataHeader.MatchString(userData) {
		return env.WrongCallf("--user-data: cloud-init would ignore %s; "+
			"its first line has to say what it is, such as #cloud-config or #!/bin/sh", f.userData)
	}
	var keys []string
	for _, path := range f.keys {
		content, err := a.readText(path)
		if err != nil {
			return err
		}
		lines := slices.DeleteFunc(strings.Split(content, "\n"), func(line string) bool {
			return strings.TrimSpace(line) == "" || line[0] == '#'
		})
		if len(lines) == 0 || strings.Contains(content, "PRIVATE KEY") {
			return env.WrongCallf("--ssh-key: %s is not a file of public keys; theirs end in .pub", path)
		}
		for _, line := range lines {
			keys = append(keys, strings.TrimSpace(line))
		}
	}
	if keys != nil {
		list, _ := json.Marshal(keys) // JSON is valid YAML, and strings always encode
		userData = "#cloud-config\nssh_authorized_keys: " + string(list) + "\n"
	}
	if userData != "" || netConfig != "" {
		f.spec.CloudInit = &droverv1.CloudInit{UserData: userData, NetworkConfig: netConfig}
	}
	return nil
}

// readText returns a file as cloud-init needs it: in UTF-8, with Unix line ends. It returns "" for the empty path.
func (a *app) readText(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	name, data, err := a.ReadFile(path)
	if err != nil {
		return "", err
	}
	data, err = text.Decode(data)
	if err != nil {
		return "", env.WrongCallf("%s: %w", name, err)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), nil
}
