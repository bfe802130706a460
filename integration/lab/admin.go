package lab

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// writeAdminFiles lets the user who started the lab run drover and drover-lab guest, without sudo.
func (l *Lab) writeAdminFiles() error {
	err := errors.Join(
		os.WriteFile(l.dir.path(envFile), []byte(exports(l.Env())), 0o644),
		os.WriteFile(l.dir.path(guestsFile), nil, 0o644),
	)
	uid, underSudo := numberIn("SUDO_UID")
	if err != nil || !underSudo {
		return err
	}
	gid, _ := numberIn("SUDO_GID")
	admin := l.Admin()
	for _, path := range []string{admin.CA, admin.Cert, admin.Key, l.dir.path(envFile), l.dir.path(guestsFile)} {
		if err := os.Lchown(path, uid, gid); err != nil {
			return err
		}
	}
	return nil
}

func numberIn(variable string) (int, bool) {
	n, err := strconv.Atoi(os.Getenv(variable))
	return n, err == nil
}

func exports(env []string) string {
	var script strings.Builder
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&script, "export %s=%s\n", name, shellQuote(value))
	}
	return script.String()
}
