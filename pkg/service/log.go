package service

import (
	"github.com/hashicorp/go-hclog"

	"github.com/drover-kvm/drover/pkg/spelling"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// NewLogger returns a logger that writes to standard error.
func NewLogger(name string, level configv1.LogLevel, format configv1.LogFormat) hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{
		Name: name, Level: hclog.LevelFromString(spelling.Of(level)), JSONFormat: format == configv1.LogFormat_LOG_FORMAT_JSON,
	})
}
