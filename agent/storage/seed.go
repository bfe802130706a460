package storage

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/kdomanski/iso9660"

	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

func (m Media) seedPath(uid string) string {
	return filepath.Join(string(m), "seed-"+filepath.Base(uid)+".iso")
}

// PutSeed writes a VM's NoCloud seed. Every host makes one of the same size and layout from the same VM.
func (m Media) PutSeed(uid, hostname string, given *droverv1.CloudInit) (path string, err error) {
	metadata, err := json.Marshal(map[string]string{"instance-id": uid, "local-hostname": hostname})
	if err != nil {
		return "", err
	}
	image, err := iso9660.NewWriter()
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, image.Cleanup()) }()
	err = errors.Join(
		image.AddFile(bytes.NewReader(metadata), "meta-data"),
		image.AddFile(strings.NewReader(given.GetUserData()), "user-data"),
	)
	if network := given.GetNetworkConfig(); network != "" {
		err = errors.Join(err, image.AddFile(strings.NewReader(network), "network-config"))
	}
	if err := errors.Join(err, m.RemoveSeed(uid)); err != nil {
		return "", err
	}
	return m.seedPath(uid), publish(m.seedPath(uid), 0o600, func(f *os.File) error { return image.WriteTo(f, "cidata") })
}

// Seed reads back what PutSeed was given.
func (m Media) Seed(uid string) (*droverv1.CloudInit, error) {
	data, err := os.ReadFile(m.seedPath(uid))
	if err != nil {
		return nil, err
	}
	image, err := iso9660.OpenImage(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	root, err := image.RootDir()
	if err != nil {
		return nil, err
	}
	files, err := root.GetChildren()
	given := new(droverv1.CloudInit)
	fields := map[string]*string{"user-data": &given.UserData, "network-config": &given.NetworkConfig}
	for _, file := range files {
		if field := fields[file.Name()]; field != nil {
			content, errRead := io.ReadAll(file.Reader())
			*field, err = string(content), errors.Join(err, errRead)
		}
	}
	return given, err
}

// RemoveSeed succeeds if there is none.
func (m Media) RemoveSeed(uid string) error { return remove(m.seedPath(uid)) }
