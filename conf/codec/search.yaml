scheme: search
