# The JSON of the routes that stream, which the server answers outside its control plane and so are
# not in openapi.json. A test holds the server's replies to these schemas.
openapi: 3.1.0
info: { title: "Sandlot: files, volumes' content and cells", version: "1" }
components:
  schemas:
    Written:
      description: POST /files gives a list of these.
      type: object
      required: [name, type, path]
      additionalProperties: false
      properties:
        name: { type: string }
        type: { const: file }
        path: { type: string }
        metadata: { type: object, additionalProperties: { type: string } }

    VolumeEntry:
      description: What /volumecontent/{volume}/path, /dir and /file give, alone or in a list.
      type: object
      required: [name, type, path, size, mode, uid, gid, atime, mtime, ctime]
      additionalProperties: false
      properties:
        name: { type: string }
        type: { enum: [file, directory, symlink, unknown] }
        path: { type: string }
        size: { type: integer }
        mode: { type: integer }
        uid: { type: integer }
        gid: { type: integer }
        atime: { type: string, format: date-time }
        mtime: { type: string, format: date-time }
        ctime: { type: string, format: date-time }
        target: { type: string }

    NewContext:
      description: The body of POST /contexts, on a sandbox's port 49999.
      type: object
      properties:
        cwd: { type: string }
        language: { type: string }
        user: { type: string }

    Context:
      description: What /contexts gives, alone or in a list.
      type: object
      required: [id, language, cwd]
      properties:
        id: { type: string }
        language: { type: string }
        cwd: { type: string }

    Cell:
      description: The body of POST /execute, on a sandbox's port 49999.
      type: object
      required: [code]
      properties:
        code: { type: string }
        language: { type: string }
        context_id: { type: string }
        env_vars: { type: object, additionalProperties: { type: string } }

    CellLine:
      description: One line of the answer to POST /execute.
      oneOf:
        - type: object
          required: [type, text, timestamp]
          properties:
            type: { enum: [stdout, stderr] }
            text: { type: string }
            timestamp: { type: integer, description: Nanoseconds since 1970. }
        - type: object
          required: [type]
          properties:
            type: { const: result }
            is_main_result: { type: boolean }
            text: { type: string }
            html: { type: string }
            markdown: { type: string }
            svg: { type: string }
            png: { type: string }
            jpeg: { type: string }
            pdf: { type: string }
            latex: { type: string }
            javascript: { type: string }
            json: {}
            data: { type: object, additionalProperties: true }
            chart: { type: object, additionalProperties: true }
            extra: { type: object, additionalProperties: true }
        - type: object
          required: [type, name, value, traceback]
          properties:
            type: { const: error }
            name: { type: string }
            value: { type: string }
            traceback: { type: string }
        - type: object
          required: [type, execution_count]
          properties:
            type: { const: number_of_executions }
            execution_count: { type: integer }
        - type: object
          required: [type]
          properties:
            type: { enum: [keepalive, end_of_execution] }
