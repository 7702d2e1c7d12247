"""The bundled layers. Each stands on `amq` and `amq.layer` alone, as a third party would."""
